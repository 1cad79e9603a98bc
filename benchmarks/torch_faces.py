"""The face networks and their losses in plain PyTorch: the peers of method_steps.py."""

import torch
from torch import nn
from torch.nn import functional as F
from torch_recognition import FaceNet
from torch_tuning import apply_loss

from thermojax.models import lenet, yolo


def create_unit(inputs, outputs, kernel=3, stride=1, slope=0.0, padded=True):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2 * padded, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.LeakyReLU(slope, inplace=True))


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def upsample_nearest(x):
    return F.interpolate(x, scale_factor=2)


def compute_iou(a, b):
    shared = (torch.minimum(a, b)[..., 2:] - torch.maximum(a, b)[..., :2]).clamp(0).prod(-1)
    return shared / (sum((x[..., 2:] - x[..., :2]).prod(-1) for x in (a, b)) - shared).clamp(1e-9)


def split(boxes):
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def decode(raw, anchors):
    center, size = split(anchors)
    center = center + raw[..., :2] * size
    size = size * raw[..., 2:4].exp()
    return torch.cat([center - size / 2, center + size / 2], -1).detach()


def compute_overlaps(candidates, ground_truth):
    if ground_truth.is_cpu:  # Dropping the padding is faster there, but would synchronize a GPU.
        ground_truth = ground_truth[:, : max(1, int(ground_truth.any(-1).sum(1).max()))]
    return compute_iou(candidates[..., None, :, :], ground_truth[:, :, None])


def compute_box_loss(raw, anchors, ground_truth, fit, faces, background):
    nearest = ground_truth.gather(1, fit.argmax(1)[..., None].expand(-1, -1, 4))
    anchors = anchors.expand(*faces.shape, 4)
    if ground_truth.is_cpu:
        nearest = nearest[faces]
        anchors = anchors[faces]
        offsets = raw[faces][:, :4]
    else:
        nearest = nearest.where(faces[..., None], anchors)
        offsets = raw[..., :4] * faces[..., None]
    (center, size) = split(nearest)
    (origin, scale) = split(anchors)
    targets = torch.cat([(center - origin) / scale, (size / scale).log()], -1)
    misses = F.smooth_l1_loss(offsets, targets, reduction="sum", beta=0.05)
    weights = torch.where(faces, 1.0, background)
    entropy = F.binary_cross_entropy_with_logits(
        raw[..., 4], faces.float(), weights, reduction="sum"
    )
    return (entropy + 2 * misses) / faces.sum().clamp(1)


def flatten_anchors(x):
    return x.permute(0, 2, 3, 1).reshape(len(x), -1, 5)


class Yolo(nn.Module):
    def __init__(self, width, deep, size):
        super().__init__()

        def create_leaky_unit(*shape):
            return create_unit(*shape, slope=0.1)

        self.anchors = nn.Buffer(torch.tensor(yolo.create_anchors(size)).float(), persistent=False)
        self.stem, inputs = (create_leaky_unit(1, width), width) if deep else (nn.Identity(), 1)
        self.stages, self.necks, self.heads, self.laterals = (nn.ModuleList() for _ in range(4))
        for level, count in enumerate((1, 2, 8, 8, 4) if deep else (0, 0, 1, 1, 1)):
            c = width * 2 ** (level + 1)
            units = (
                Residual(create_leaky_unit(c, c // 2, 1), create_leaky_unit(c // 2, c))
                for _ in range(count)
            )
            self.stages.append(nn.Sequential(create_leaky_unit(inputs, c, 3, 2), *units))
            inputs = c
        for level, c in enumerate((32 * width, 16 * width, 8 * width)):
            self.laterals.append(create_leaky_unit(c, c // 2, 1) if level else nn.Identity())
            more = (
                nn.Sequential(create_leaky_unit(c // 2, c), create_leaky_unit(c, c // 2, 1))
                for _ in range(2 * deep)
            )
            self.necks.append(
                nn.Sequential(create_leaky_unit(c + c // 2 * (level > 0), c // 2, 1), *more)
            )
            self.heads.append(nn.Sequential(create_leaky_unit(c // 2, c), nn.Conv2d(c, 15, 1)))

    def forward(self, batch):
        x = self.stem(batch["frame"])
        taps = []
        maps = []
        for stage in self.stages:
            taps.append(x := stage(x))
        for level, tap in enumerate(taps[:1:-1]):
            x = torch.cat([upsample_nearest(self.laterals[level](x)), tap], 1) if level else tap
            maps.append(flatten_anchors(self.heads[level](x := self.necks[level](x))))
        raw = torch.cat(maps, 1)
        ground_truth = batch["boxes"]
        fit = compute_overlaps(self.anchors, ground_truth)
        fit = fit / fit.amax(-1, keepdim=True).clamp(1e-6)
        far = compute_overlaps(decode(raw, self.anchors), ground_truth).amax(1) <= 0.7
        return compute_box_loss(
            raw, self.anchors, ground_truth, fit, fit.amax(1) > 0.8, far.float()
        )


def create_lenet5(padded):
    first, second, third = (create_unit(*c, 5, padded=padded) for c in ((1, 6), (6, 16), (16, 120)))
    return nn.Sequential(first, nn.MaxPool2d(2), second, nn.MaxPool2d(2), third)


class ProposalDetector(nn.Module):
    def __init__(self):
        super().__init__()
        self.anchors = nn.Buffer(torch.tensor(lenet.ANCHORS).float(), persistent=False)
        head = nn.Conv2d(120, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 45, 1)
        self.propose = nn.Sequential(create_lenet5(True), *head)
        dense = nn.Flatten(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 5)
        self.judge = nn.Sequential(create_lenet5(False), *dense)

    def forward(self, batch):
        factor = batch["frame"].shape[-1] // lenet.SIZE
        small = F.avg_pool2d(batch["frame"], factor)
        ground_truth = batch["boxes"] / factor
        raw = flatten_anchors(self.propose(small))
        each = torch.arange(len(small), device=small.device)
        found = decode(raw, self.anchors)
        left = raw[..., 4].detach()
        regions = []
        for _ in range(lenet.PROPOSALS):
            regions.append(found[each, left.argmax(1)][:, None])
            left = left.masked_fill(compute_iou(found, regions[-1]) > 0.5, -torch.inf)
        center, size = split(regions := torch.cat(regions, 1))
        steps = torch.linspace(-0.65, 0.65, 32, device=small.device)
        grid = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)
        grid = (center[:, :, None, None] + size[:, :, None, None] * grid) / 32 - 1
        patches = F.grid_sample(small, grid.flatten(1, 2), "bilinear", "border", False)
        judged = self.judge(patches.reshape(-1, 1, 32, 32)).reshape(len(small), -1, 5)
        first = compute_overlaps(self.anchors, ground_truth)
        second = compute_overlaps(regions, ground_truth)
        fit = first / first.amax(-1, keepdim=True).clamp(1e-6)
        faces = (first.amax(1) >= 0.7) | (fit.amax(1) > 0.99)
        clear = first.amax(1) < 0.3
        loss = compute_box_loss(raw, self.anchors, ground_truth, fit, faces, clear / 9)
        return loss + compute_box_loss(
            judged, regions, ground_truth, second, second.amax(1) >= 0.5, 1.0
        )


class LandmarkNet(nn.Module):
    def __init__(self, w, points=68, channels=1):
        super().__init__()
        self.stem = create_unit(channels, w, 3, 2)
        self.down = nn.ModuleList(
            nn.Sequential(create_unit(c // 2, c, 3, 2), Residual(create_unit(c, c)))
            for c in (2 * w, 4 * w, 8 * w)
        )
        self.thin = nn.ModuleList([create_unit(8 * w, 4 * w, 1), create_unit(4 * w, 2 * w, 1)])
        self.up = nn.ModuleList([create_unit(4 * w, 4 * w), create_unit(2 * w, 4 * w)])
        self.heat = nn.Conv2d(4 * w, points, 1, bias=False)
        self.sure = nn.Linear(8 * w, points)

    def encode(self, x, levels=3):
        maps = [self.stem(x)]
        for down in self.down[:levels]:
            maps.append(down(maps[-1]))
        return maps

    def locate(self, skips, size):
        logits = self.sure((x := skips[-1]).mean((2, 3)))
        for thin, up, skip in zip(self.thin, self.up, skips[-2::-1], strict=True):
            x = up(upsample_nearest(thin(x)) + skip)
        axis = torch.arange(2.0, size, 4, device=x.device)
        cells = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1).flatten(0, 1)
        points = self.heat(x).flatten(2).softmax(-1) @ cells
        return points, logits

    def forward(self, batch):
        points, logits = self.locate(self.encode(batch["crop"])[1:], batch["crop"].shape[-1])
        misses = (points - batch["landmarks"]).norm(dim=-1) / 2
        return misses.mean() + 0.2 * F.binary_cross_entropy_with_logits(
            logits, (misses < 1).float()
        )


class Gate(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.f, self.g = (create_unit(c, c // 2, 1)[:2] for _ in "fg")
        self.theta = nn.Conv2d(c // 2, 1, 1)

    def forward(self, f, g):
        return f * self.theta(F.relu(self.f(f) + self.g(g))).sigmoid()


class AnuNet(nn.Module):
    def __init__(self, width, depth, stride, classes=6):
        super().__init__()
        self.depth = depth
        self.layers = nn.ModuleDict()
        for i in range(depth + 1):
            c = width * 2**i
            first = create_unit(c // 2, c) if i else create_unit(1, c, 3, stride)
            self.layers[f"x{i}0"] = nn.Sequential(first, create_unit(c, c))
            for j in range(1, depth + 1 - i):
                self.layers[f"x{i}{j}"] = nn.Sequential(
                    create_unit(c * (j + 1), c), create_unit(c, c)
                )
                self.layers[f"up{i}{j}"] = nn.ConvTranspose2d(2 * c, c, 2, 2)
                self.layers.update({f"gate{i}{j}{k}": Gate(c) for k in range(j)})
        self.heads = nn.ModuleList(nn.Linear(width, classes) for _ in range(depth))

    def forward(self, batch):
        grid = [[self.layers["x00"](batch["crop"])]]
        for level in range(1, self.depth + 1):
            grid.append([self.layers[f"x{level}0"](F.max_pool2d(grid[-1][0], 2))])
            for i in reversed(range(level)):
                below = self.layers[f"up{i}{level - i}"](grid[i + 1][-1])
                gated = [
                    self.layers[f"gate{i}{level - i}{k}"](f, below) for k, f in enumerate(grid[i])
                ]
                grid[i].append(self.layers[f"x{i}{level - i}"](torch.cat([*gated, below], 1)))
        logits = (head(x.mean((2, 3))) for head, x in zip(self.heads, grid[0][1:], strict=True))
        return sum(F.cross_entropy(x, batch["label"].long()) for x in logits) / self.depth


class Plain(nn.Module):
    """A network from three channels to logits."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, batch):
        logits = self.network(batch["crop"].expand(-1, 3, -1, -1))
        return F.cross_entropy(logits, batch["label"].long(), label_smoothing=0.05)


def create_vgg16(width, classes=6):
    layers = []
    inputs = 3
    for factor, depth in zip((1, 2, 4, 8, 8), (2, 2, 3, 3, 3), strict=True):
        layers += [nn.MaxPool2d(2)] * bool(layers)
        for _ in range(depth):
            layers += [nn.Conv2d(inputs, inputs := width * factor, 3, padding=1), nn.ReLU(True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))


def create_networks(settings):
    """Modules from a batch to a loss, whose sum is the loss of these settings."""
    method = settings["method"]
    width = settings["model.width"]
    if method == "detector":
        return [Yolo(width, settings["model.deep"], settings["data.size"])]
    if method == "facenet":
        return [FaceNet(settings, settings["people"])]
    if method == "landmarks":
        return [LandmarkNet(width)]
    if settings["model.architecture"] == "anunet":
        anunet = AnuNet(width, settings["model.depth"], settings["model.stride"])
        return [anunet, ProposalDetector()] if method == "anunet" else [anunet]
    if settings["model.architecture"] == "vgg16":
        return [Plain(create_vgg16(width))]
    import timm

    return [Plain(timm.create_model(settings["model.architecture"], num_classes=6))]


def create_supervised_step(settings, batch, tuning, networks=create_networks):
    """Returns a function that takes one step of AdamW and of the average, and the network."""
    model = tuning.prepare(nn.ModuleList(networks(settings)))
    optimizer = tuning.create_adam(model, 1e-4, kind=torch.optim.AdamW)
    weights = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
    average = [tensor.clone() for tensor in weights]
    compute_loss = tuning.compile(lambda: sum(network(batch) for network in model))

    def step():
        apply_loss(optimizer, compute_loss())
        torch._foreach_lerp_(average, weights, 0.01)

    return step, model
