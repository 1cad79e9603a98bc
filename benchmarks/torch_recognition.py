"""FaceNet's and ArcFace's networks in plain PyTorch, with their published checkpoints' names."""

from collections import OrderedDict

import torch
from torch import nn
from torch.nn import functional as F


def create_sequential(**layers):
    return nn.Sequential(OrderedDict(layers))


class Branches(nn.Module):
    """A residual block with a `scale`, or else a reduction. Layers are (width, kernel, stride)."""

    def __init__(self, inputs, width_factor, branches, scale=None):
        super().__init__()
        self.count = len(branches)
        self.scale = scale
        joined = 0
        for number, layers in enumerate(branches):
            widths = [inputs, *(int(layer[0] * width_factor) for layer in layers)]
            units = [create_unit(*widths[i : i + 2], *layer[1:]) for i, layer in enumerate(layers)]
            self.add_module(f"branch{number}", nn.Sequential(*units) if units[1:] else units[0])
            joined += widths[-1]
        self.outputs = inputs if scale else inputs + joined
        if scale:
            self.conv2d = nn.Conv2d(joined, inputs, 1)

    def forward(self, x):
        parts = [getattr(self, f"branch{number}")(x) for number in range(self.count)]
        if not self.scale:
            return torch.cat([*parts, F.max_pool2d(x, 3, 2)], 1)
        x = x + self.scale * self.conv2d(torch.cat(parts, 1))
        return x if self.scale == 1 else F.relu(x)


def create_unit(inputs, outputs, kernel=1, stride=1, padded=True):
    conv = nn.Conv2d(
        inputs, outputs, kernel, stride, "same" if padded and stride == 1 else 0, bias=False
    )
    return create_sequential(conv=conv, bn=nn.BatchNorm2d(outputs, 1e-3), relu=nn.ReLU(True))


def create_inception_resnet(width, blocks, features=512, dropout=0.2):
    w = width
    width_factor = width / 32
    layers = {
        "conv2d_1a": create_unit(3, w, 3, 2),
        "conv2d_2a": create_unit(w, w, 3, padded=False),
        "conv2d_2b": create_unit(w, 2 * w, 3),
        "pool": nn.MaxPool2d(3, 2),
        "conv2d_3b": create_unit(2 * w, 5 * w // 2),
        "conv2d_4a": create_unit(5 * w // 2, 6 * w, 3, padded=False),
        "conv2d_4b": create_unit(6 * w, 8 * w, 3, 2),
    }
    a = [[(32,)], [(32,), (32, 3)], [(32,), (32, 3), (32, 3)]]
    b, c = ([[(n,)], [(n,), (n, (1, k)), (n, (k, 1))]] for n, k in ((128, 7), (192, 3)))
    six = [[(384, 3, 2)], [(192,), (192, 3), (256, 3, 2)]]
    seven = [[(256,), (384, 3, 2)], [(256,), (256, 3, 2)], [(256,), (256, 3), (256, 3, 2)]]
    wide = 8 * w
    for n, (reduction, block, scale) in enumerate(
        ((None, a, 0.17), (six, b, 0.1), (seven, c, 0.2))
    ):
        if reduction:
            wide = layers.setdefault(
                f"mixed_{5 + n}a", Branches(wide, width_factor, reduction)
            ).outputs
        repeats = (Branches(wide, width_factor, block, scale) for _ in range(blocks[n]))
        layers[f"repeat_{n + 1}"] = nn.Sequential(*repeats)
    return create_sequential(
        **layers,
        block8=Branches(wide, width_factor, c, 1),
        mean=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(dropout)),
        last_linear=nn.Linear(wide, features, bias=False),
        last_bn=nn.BatchNorm1d(features, 1e-3),
    )


class Excite(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.fc1, self.fc2 = (
            nn.Conv2d(*s, 1, bias=False) for s in ((c, max(2, c // 16)), (max(2, c // 16), c))
        )

    def forward(self, x):
        return x * self.fc2(F.relu(self.fc1(x.mean((2, 3), keepdim=True)))).sigmoid()


class IrUnit(nn.Module):
    def __init__(self, a, b, stride):
        super().__init__()
        first = nn.Conv2d(a, b, 3, 1, 1, bias=False)
        second = nn.Conv2d(b, b, 3, stride, 1, bias=False)
        self.res_layer = nn.Sequential(
            nn.BatchNorm2d(a), first, nn.PReLU(b), second, nn.BatchNorm2d(b), Excite(b)
        )
        projection = nn.Sequential(nn.Conv2d(a, b, 1, stride, bias=False), nn.BatchNorm2d(b))
        self.shortcut_layer = nn.MaxPool2d(1, stride) if a == b else projection

    def forward(self, x):
        return self.shortcut_layer(x) + self.res_layer(x)


def create_ir_se(width, blocks, size, stride=1, features=512, dropout=0.6):
    units = []
    wide = width
    side = size // stride >> len(blocks)
    for stage, count in enumerate(blocks):
        for number in range(count):
            units.append(IrUnit(wide, wide := width << stage, 1 if number else 2))
    last = (
        nn.BatchNorm2d(wide),
        nn.Dropout(dropout),
        nn.Flatten(),
        nn.Linear(wide * side**2, features),
    )
    return create_sequential(
        input_layer=nn.Sequential(
            nn.Conv2d(3, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width), nn.PReLU(width)
        ),
        body=nn.Sequential(*units),
        output_layer=nn.Sequential(*last, nn.BatchNorm1d(features)),
    )


def create_backbone(settings):
    width = settings["model.width"]
    blocks = [int(n) for n in settings["model.blocks"].split(",")]
    ends = settings["model.features"], settings["model.dropout"]
    if settings["model.architecture"] == "ir_se":
        return create_ir_se(width, blocks, settings["data.size"], settings["model.stride"], *ends)
    return create_inception_resnet(width, blocks, *ends)


class FaceNet(nn.Module):
    """The softmax and contrastive losses. It leaves out `model.sharpen`, which favours it."""

    def __init__(self, settings, people):
        super().__init__()
        self.backbone = create_backbone(settings)
        self.contrast = settings["loss.contrastive_weight"]
        self.softmax = settings["loss.identity"] == "softmax"
        self.centers = (
            nn.Linear(settings["model.features"], people, bias=False) if self.softmax else None
        )

    def forward(self, batch):
        vectors = self.backbone(batch["crop"].expand(-1, 3, -1, -1))
        person = batch["person"].long()
        loss = F.cross_entropy(self.centers(vectors), person) if self.softmax else 0
        if self.contrast:
            logits = 10 * F.normalize(vectors) @ F.normalize(vectors).T
            same = person[:, None] == person
            negatives = logits.masked_fill(same, -1e4).logsumexp(1, keepdim=True)
            loss = loss + (F.softplus(negatives - logits) * same).sum() / same.sum()
        return loss
