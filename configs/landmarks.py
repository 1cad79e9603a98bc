"""Facial landmarks with a confidence for each, in whatever scheme the data has.

    thermojax --config=configs/landmarks.py    about three minutes on two cores

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from thermojax.pipelines.settings import create_supervised_config, validate_preset


def get_config(preset: str = "") -> ConfigDict:
    validate_preset(preset)
    config = create_supervised_config("landmarks")
    config.model = {"width": 16}
    config.data.update(size=64, context=1.3)
    config.train.update(steps=2500, batch_size=16, validate_every=500)
    return config
