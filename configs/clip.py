"""A small CLIP, on captions made from attribute labels. It knows only their words.

    thermojax --config=configs/clip.py
    thermojax import openai/clip-vit-base-patch32 --config=clip --out=clip    a published one

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from thermojax.pipelines.settings import create_supervised_config, validate_preset


def get_config(preset: str = "") -> ConfigDict:
    validate_preset(preset)
    config = create_supervised_config("clip")
    config.model = {"width": 48, "layers": 1, "heads": 2, "patch": 8, "stem": 2, "features": 32}
    config.model.update(text_width=32, text_layers=1, text_heads=2, vocabulary=256, length=16)
    config.data.update(view="visible", size=32, context=1.1)
    config.train.update(steps=6000, batch_size=24, learning_rate=1.5e-3, validate_every=500)
    return config
