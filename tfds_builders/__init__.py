"""TFDS builders of public datasets. They install as `thermojax.tfds_builders`.

Importing this package registers them all, after which `tfds.builder("sftl54")` works.
"""

from . import (
    adas,
    eurecom,
    iris,
    llvip,
    osu,
    roadscene,
    sftl54,
    speakingfaces,
    terravic,
    tfw,
    tufts,
)

__all__ = [
    "adas",
    "eurecom",
    "iris",
    "llvip",
    "osu",
    "roadscene",
    "sftl54",
    "speakingfaces",
    "terravic",
    "tfw",
    "tufts",
]
