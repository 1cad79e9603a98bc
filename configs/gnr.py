"""GANs N' Roses: visible to thermal without pairs, in any of many styles.

    thermojax --config=configs/gnr.py           narrow networks at 32 px
    thermojax --config=configs/gnr.py:paired    the same, taught mostly by aligned pairs
    thermojax --config=configs/gnr.py:paper     the released code's sizes, losses and schedule

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from thermojax.pipelines.settings import create_base_config, validate_preset


def get_config(preset: str = "") -> ConfigDict:
    validate_preset(preset, "paper", "paired")
    config = create_base_config()
    config.method = "gnr"
    config.model = {"width": 8, "levels": 2, "channels": 1, "sharpen": True, "skips": True}
    config.loss = {"adversarial_weight": 1.0, "latent_weight": 2.0, "consistency_weight": 10.0}
    config.loss.update(cycle_weight=20.0, vgg_weight=0.0, style_weight=5.0, r1_weight=10.0)
    config.loss.update(identity_weight=10.0, paired_weight=0.0)
    config.data.update(size=32, context=0.0)
    config.train.update(steps=6000, batch_size=4, learning_rate=0.01, validate_every=1000)
    config.train.update(average=0.995, momentum=0.5, halving_steps=4000)
    if preset == "paired":
        config.model.width = 12
        config.loss.update(adversarial_weight=0.0, consistency_weight=0.0, cycle_weight=0.0)
        config.loss.update(
            style_weight=0.0, r1_weight=0.0, identity_weight=0.0, paired_weight=500.0
        )
        config.train.update(steps=9000, batch_size=8, validate_every=9000)
        config.train.update(learning_rate=0.02, momentum=0.9, halving_steps=2500)
    if preset == "paper":
        config.model.update(width=64, levels=3, channels=3, sharpen=False, skips=False)
        config.loss.update(consistency_weight=50.0, vgg_weight=10.0, identity_weight=0.0)
        config.data.size = 256
        config.train.update(steps=300_000, learning_rate=2e-3, validate_every=5000)
        config.train.update(average=0.999, momentum=0.0, halving_steps=100_000)
    return config
