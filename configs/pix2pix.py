"""The favtGAN paper's baseline: the same networks and presets, with no label.

python -m thermojax.main --config=configs/pix2pix.py[:paper]
"""

from ml_collections import ConfigDict

from thermojax.configs import favtgan


def get_config(preset: str = "") -> ConfigDict:
    config = favtgan.get_config(preset)
    config.variant = "pix2pix"
    return config
