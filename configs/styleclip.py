"""StyleCLIP's mappers, one for each prompt. The run also serves `thermojax edit`'s other methods.

    thermojax --config=configs/styleclip.py          after the three small runs that it uses
    thermojax --config=configs/styleclip.py:paper    for FFHQ's generator, ViT-B/32 and ArcFace

docs/results.md has the fraction of its edits that show their attribute.
"""

from ml_collections import ConfigDict

from thermojax.pipelines.settings import create_base_config, validate_preset


def get_config(preset: str = "") -> ConfigDict:
    validate_preset(preset, "paper")
    config = create_base_config()
    config.update(method="styleclip", prompts="normal; smile; frown; vocal; glasses; rotation")
    config.uses = {"generator": "", "clip": "", "identity": ""}
    config.loss = {"latent_weight": 0.1, "identity_weight": 0.25, "identity_window": 1.0}
    config.data.view = "visible"
    config.train.update(steps=1200, batch_size=12, learning_rate=1.0, validate_every=300)
    if preset == "paper":
        config.loss.update(latent_weight=0.05, identity_weight=0.1, identity_window=0.734)
        config.train.update(steps=50_000, learning_rate=0.5, validate_every=2000)
    return config
