"""Thermal-FaceNet: embeddings that tell people apart.

    thermojax --config=configs/facenet.py            a narrow Inception-ResNet-v1, in three minutes
    thermojax --config=configs/facenet.py:paper      the paper's Table 3
    thermojax --config=configs/facenet.py:best       a small IR-SE, by contrast across cameras
    thermojax --config=configs/facenet.py:arcface    IR-SE50, the shape of ArcFace's checkpoint

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from thermojax.pipelines.settings import create_supervised_config, validate_preset


def get_config(preset: str = "") -> ConfigDict:
    validate_preset(preset, "paper", "best", "arcface")
    config = create_supervised_config("facenet")
    config.model = {"architecture": "inception_resnet_v1", "width": 8, "blocks": "1,1,1"}
    config.model.update(features=512, dropout=0.0, sharpen=True, stride=1)  # The last is IR-SE's.
    config.loss = {"identity": "softmax", "contrastive_weight": 1.0}
    config.data.update(size=80, invented=0.0, retouched=1.0)
    config.train.update(steps=2000, batch_size=32, images_per_person=4, validate_every=250)
    config.eval.false_accept_rate = 0.01
    if preset in ("paper", "arcface"):
        config.model.update(width=32, blocks="5,10,5", dropout=0.2, sharpen=False)
        config.loss.contrastive_weight = 0.0
        config.eval.false_accept_rate = 0.001
        config.data.size = 256
        config.train.update(steps=20_000, batch_size=90, images_per_person=1, validate_every=1000)
        config.train.update(learning_rate=1e-3, average=0.9999)
    if preset == "arcface":
        config.model.update(architecture="ir_se", width=64, blocks="3,4,14,3", dropout=0.6)
        config.loss.identity = "angular"
        config.data.size = 112
    if preset == "best":
        config.model.update(architecture="ir_se", width=16, stride=2, dropout=0.1)
        config.loss.identity = "none"
        config.data.update(size=64, invented=0.7)
        config.train.update(steps=1500, learning_rate=2e-3)
    return config
