"""pix2pix and favtGAN's four variants on the phantom: about ten minutes on two cores.

    thermojax sweep --config=configs/favtgan_sweep.py [--axis=seed=0,1,2]

It takes favtgan.py's presets.
"""

from ml_collections import ConfigDict

from thermojax.configs import favtgan
from thermojax.pipelines.sweep_plan import Sweep


def get_config(preset: str = "") -> ConfigDict:
    config = favtgan.get_config(preset)
    if not preset:
        config.train.steps = 900
    config.sweep = Sweep(
        grid={"variant": ["pix2pix", "baseline", "no_noise", "noisy_labels", "gaussian"]},
        baselines=[{"variant": "pix2pix"}],
    )
    return config
