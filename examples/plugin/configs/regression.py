"""The example method on the example dataset.

thermojax --config=configs/regression.py
"""

from ml_collections import ConfigDict

from thermojax.pipelines.settings import create_base_config


def get_config() -> ConfigDict:
    config = create_base_config()
    config.method = "regression"
    config.model = {"width": 16}
    config.loss = {"huber_delta": 0.1}
    config.data.update(source="warm_shapes", size=32)
    config.train.update(steps=200, learning_rate=3e-3, validate_every=50)
    return config
