"""CS-GAN: photographs of thermal faces, in which a visible network finds the true landmarks.

    thermojax --config=configs/csgan.py          narrow networks, after three small helpers
    thermojax --config=configs/csgan.py:paper    the published sizes, with VGG-16's features

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from thermojax.pipelines.settings import create_base_config, validate_preset


def get_config(preset: str = "") -> ConfigDict:
    validate_preset(preset, "paper")
    config = create_base_config()
    config.method = "csgan"
    config.data.context = 1.3
    config.uses = {"landmarks": "", "judge": "", "detector": ""}
    config.model = {"width": 8, "blocks": 3, "block": "dual", "inner": 16, "channels": 1}
    config.loss = {"cycle_weight": 10.0, "perceptual_weight": 4.0, "feature_weight": 7.0}
    config.loss.update(detector_weight=0.0, perceptual_network="landmarks", points="all")
    config.train.update(steps=1200, batch_size=4, learning_rate=2e-3, validate_every=200)
    config.train.update(average=0.98, plateau_steps=100)
    if preset == "paper":
        config.model.update(width=64, blocks=9, inner=128, channels=3)
        config.loss.perceptual_network = "vgg16"
        config.train.update(steps=None, epochs=200, learning_rate=2e-4, validate_every=1000)
        config.train.update(average=0.0, plateau_steps=1000)
    return config
