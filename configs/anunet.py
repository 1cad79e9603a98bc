"""The ANU-Net paper's pipeline: median, PCA, horse herd, LeNet-5, and ANU-Net tuned by butterflies.

    thermojax --config=configs/anunet.py          every step, in about three minutes on two cores
    thermojax --config=configs/anunet.py:paper    the published sizes, for 100 epochs
    thermojax --config=configs/anunet.py:best     without the steps that do not help

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from thermojax.configs import classifier
from thermojax.pipelines.settings import validate_preset


def get_config(preset: str = "") -> ConfigDict:
    validate_preset(preset, "paper", "best")
    config = classifier.get_config()
    config.update(method="anunet", median=True, lenet=True)
    config.pca = {"components": 256}
    config.selection = {"search": "horse_herd", "members": 30, "generations": 30}
    config.tuning = {"search": "butterflies", "members": 4, "generations": 2, "steps": 40}
    config.model.update(architecture="anunet", width=12)
    config.data.update(size=128, crop_size=48, context=1.3)  # Wide enough for a hat.
    config.train.update(steps=600, learning_rate=3e-3, validate_every=250)
    if preset == "paper":
        config.selection.update(members=50, generations=300)
        config.tuning.update(members=10, generations=5, steps=500)
        config.model.update(width=32, depth=4, stride=1, sharpen=False)
        config.data.update(size=256, crop_size=128)
        config.train.update(steps=None, epochs=100, learning_rate=1e-3)
    if preset == "best":
        config.pca.components = 0
        config.tuning.search = "none"
        config.data.update(crop_size=64, context=2.3)  # Wide enough for a hood.
        config.train.update(steps=750, learning_rate=6e-3)
    return config
