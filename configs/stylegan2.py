"""StyleGAN2, for faces in either spectrum.

    thermojax --config=configs/stylegan2.py          narrow networks at 32 px
    thermojax --config=configs/stylegan2.py:paper    config-f at 1024 px, as FFHQ's weights

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from thermojax.pipelines.settings import create_base_config, validate_preset


def get_config(preset: str = "") -> ConfigDict:
    validate_preset(preset, "paper")
    config = create_base_config()
    config.method = "stylegan2"
    config.model = {"width": 64, "budget": 512, "mapping_layers": 2, "noise": False}
    config.loss = {"r1_weight": 0.1, "path_weight": 0.0}
    config.data.update(view="visible", size=32, context=1.1)
    config.train.update(steps=3000, batch_size=8, learning_rate=5e-3, validate_every=500)
    config.train.update(average=0.995, augment_images=100_000)
    if preset == "paper":
        config.model.update(width=512, budget=32_768, mapping_layers=8, noise=True)
        config.loss.update(r1_weight=10.0, path_weight=2.0)
        config.data.size = 1024
        config.train.update(steps=781_250, batch_size=32, learning_rate=2e-3, validate_every=5000)
        config.train.update(average=0.9978, augment_images=500_000)
    return config
