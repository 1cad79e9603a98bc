"""favtGAN: visible to thermal, with an auxiliary sensor label.

    python -m thermojax.main --config=configs/favtgan.py          about four minutes on two cores
    python -m thermojax.main --config=configs/favtgan.py:paper    the released networks at 256 px
    python -m thermojax.main --config=configs/favtgan.py:best     a better and much smaller model

docs/results.md lists the expected scores.
"""

from ml_collections import ConfigDict

from thermojax.pipelines.settings import create_base_config, validate_preset


def get_config(preset: str = "") -> ConfigDict:
    validate_preset(preset, "paper", "best")
    config = create_base_config()
    config.update(method="favtgan", variant="no_noise", label_noise=1.0, noise_scale=1.0)
    config.model = {"architecture": "unet", "width": 16, "channels": 1, "dropout": 0.0}
    config.loss = {"adversarial": True, "gan_mode": "lsgan", "l1_weight": 100.0}
    config.loss.update(structure_weight=0.0, vgg_weight=0.0)
    config.data.update(size=128, crop_margin=0)
    config.train.update(steps=1400, batch_size=8, learning_rate=1e-3, average=0.99)
    config.train.validate_every = 100
    if preset == "paper":
        config.variant = "baseline"
        config.model.update(width=64, channels=3, dropout=0.5)
        config.data.update(size=256, allow_misaligned=True)
        config.train.update(steps=None, epochs=2000, batch_size=12, learning_rate=2e-4, average=0.0)
        config.train.validate_every = 500
    if preset == "best":
        config.model.architecture = "residual"
        config.loss.update(adversarial=False, structure_weight=30.0, vgg_weight=20.0)
        config.data.update(size=256, crop_margin=32)
        config.train.update(steps=6000, batch_size=4, validate_every=250, average=0.995)
    return config
