"""The ANU-Net pipeline with each step left out, and with random search in place of each search.

    thermojax sweep --config=configs/anunet_ablation.py [--axis=seed=0,1,2]

It takes anunet.py's presets.
"""

from ml_collections import ConfigDict

from thermojax.configs import anunet
from thermojax.pipelines.sweep_plan import Sweep


def get_config(preset: str = "") -> ConfigDict:
    config = anunet.get_config(preset)
    config.sweep = Sweep(
        runs=[
            {"name": "all_steps"},
            {"name": "no_median", "median": False},
            {"name": "no_pca", "pca.components": 0},
            {"name": "no_selection", "selection.search": "none"},
            {"name": "random_selection", "selection.search": "random"},
            {"name": "no_lenet", "lenet": False},
            {"name": "no_tuning", "tuning.search": "none"},
            {"name": "random_tuning", "tuning.search": "random"},
        ],
        metrics=["val/accuracy", "test/accuracy", "test/ap30", "selection/cost", "tuning/cost"],
    )
    return config
