"""Restoring noisy photographs of faces with dictionaries of clean parts, after DFDNet.

    thermojax --config=configs/restorer.py          at 64 px, on a fixed random encoder
    thermojax --config=configs/restorer.py:paper    at 512 px, on VGG-19

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from thermojax.pipelines.settings import create_supervised_config, validate_preset


def get_config(preset: str = "") -> ConfigDict:
    validate_preset(preset, "paper")
    config = create_supervised_config("restorer")
    config.model = {"width": 16, "levels": 2, "atoms": 32, "pretrained": False}
    config.loss = {"feature_weight": 0.0}
    config.data.update(view="visible", size=64)
    config.train.update(steps=1200, batch_size=4, learning_rate=1e-3, validate_every=300)
    if preset == "paper":
        config.model.update(width=64, levels=4, atoms=256, pretrained=True)
        config.loss.feature_weight = 1.0
        config.data.size = 512
        config.train.update(steps=200_000, batch_size=8, learning_rate=2e-4, validate_every=2000)
    return config
