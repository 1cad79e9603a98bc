"""Thermal-CLIP: StyleCLIP on a thermal generator, so that text edits thermal faces directly.

thermojax --config=configs/thermal_clip.py
"""

from ml_collections import ConfigDict

from thermojax.configs import styleclip


def get_config(preset: str = "") -> ConfigDict:
    config = styleclip.get_config(preset)
    config.data.view = "thermal"
    return config
