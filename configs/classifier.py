"""The Thermal-FaceNet paper's attribute classifiers. The classes come from the data.

    thermojax --config=configs/classifier.py          a narrow VGG-16, in about three minutes
    thermojax --config=configs/classifier.py:paper    Inception-ResNet-v2 from ImageNet's weights

`model.architecture` is vgg16, inception_v3, inception_resnet_v2 or anunet.
"""

from ml_collections import ConfigDict

from thermojax.pipelines.settings import create_supervised_config, validate_preset


def get_config(preset: str = "") -> ConfigDict:
    validate_preset(preset, "paper")
    config = create_supervised_config("classifier")
    config.model = {"architecture": "vgg16", "width": 8, "pretrained": False, "dropout": 0.0}
    config.model.update(sharpen=True, depth=2, stride=2)  # The last two are ANU-Net's.
    config.loss = {"label_smoothing": 0.05}
    config.data.update(size=64, context=1.15)
    config.train.update(steps=4500, batch_size=16, learning_rate=1e-3, validate_every=500)
    if preset == "paper":
        config.model.update(architecture="inception_resnet_v2", width=32, pretrained=True)
        config.model.update(dropout=0.2, sharpen=False)
        config.data.size = 299
        config.train.update(steps=None, epochs=30, batch_size=32, learning_rate=1e-4)
    return config
