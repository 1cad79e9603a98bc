"""CS-GAN's ablations: the losses of its Table I, and the residual blocks of its Fig. 8.

    thermojax sweep --config=configs/csgan_ablation.py [--config.eval.perceptual=True]

It takes csgan.py's presets. Runs a to e are the table's columns; the rest change the config itself.
"""

from ml_collections import ConfigDict

from thermojax.configs import csgan
from thermojax.pipelines.sweep_plan import Sweep

_METRICS = ("test/faces_found", "test/landmark_error", "test/fid")
_TABLE_1: dict[str, tuple[dict, tuple]] = {
    "a_cyclegan": ({"loss.perceptual_weight": 0, "loss.feature_weight": 0}, (0.94, 28.8, 85)),
    "b_perceptual": ({"loss.feature_weight": 0}, (0.96, 19.7, 55)),
    "c_detector": ({"loss.feature_weight": 0, "loss.detector_weight": 0.1}, (0.96, 19.1, 53)),
    "d_five_points": ({"loss.points": "five", "loss.detector_weight": 0.1}, (0.97, 16.7, 39)),
    "e_all_points": ({"loss.detector_weight": 0.1}, (0.97, 16.3, 37)),
}


def get_config(preset: str = "") -> ConfigDict:
    config = csgan.get_config(preset)
    config.sweep = Sweep(
        runs=[
            *({"name": name, **changes} for name, (changes, _) in _TABLE_1.items()),
            {"name": "feature_alone", "loss.perceptual_weight": 0},
            *(
                {"name": b, "model.block": b}
                for b in ("basic", "bottleneck", "single_skip", "dual")
            ),
        ],
        metrics=_METRICS,
        published={k: dict(zip(_METRICS, row, strict=True)) for k, (_, row) in _TABLE_1.items()},
        note="The paper's data is private, and it gives no unit for its landmark error.",
    )
    return config
