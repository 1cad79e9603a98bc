"""A YOLOv3-style face detector, for thermal or visible frames of any size.

    thermojax --config=configs/detector.py          about three minutes on two cores
    thermojax --config=configs/detector.py:paper    YOLOv3 on Darknet-53 at 416 px
    thermojax --config=configs/detector.py:crowd    also learns faces that partly hide each other

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from thermojax.pipelines.settings import create_supervised_config, validate_preset


def get_config(preset: str = "") -> ConfigDict:
    validate_preset(preset, "paper", "crowd")
    config = create_supervised_config("detector")
    config.model = {"width": 8, "deep": False}
    config.data.size = 128
    config.train.update(steps=2000, batch_size=16, validate_every=500)
    if preset == "crowd":
        config.data.crowded = 0.6
    if preset == "paper":
        config.model.update(width=32, deep=True)
        config.data.size = 416
        config.train.update(steps=50_000, batch_size=64, learning_rate=1e-3, average=0.999)
    return config
