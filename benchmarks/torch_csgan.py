"""CS-GAN in plain PyTorch. Its frozen networks have random weights, which cost the same."""

import torch
from torch import nn
from torch.nn import functional as F
from torch_faces import LandmarkNet, create_vgg16
from torch_tuning import apply_loss


def create_conv(a, b, kernel):
    return nn.Conv2d(
        a, b, kernel, padding=kernel // 2, padding_mode="reflect" if kernel > 1 else "zeros"
    )


def create_activation(c):
    return nn.InstanceNorm2d(c), nn.ReLU(True)


class Dual(nn.Module):
    def __init__(self, c, inner):
        super().__init__()
        self.g = nn.Sequential(*create_activation(c), create_conv(c, inner, 1))
        self.f = nn.Sequential(
            *create_activation(inner),
            create_conv(inner, inner, 3),
            *create_activation(inner),
            create_conv(inner, inner, 3),
        )
        self.h = nn.Sequential(*create_activation(inner), create_conv(inner, c, 1))

    def forward(self, x):
        w = self.g(x)
        return self.h(self.f(w) + w) + x


def create_generator(inputs, outputs, w=64, blocks=9, inner=128):
    layers = [create_conv(inputs, w, 7), *create_activation(w)]
    for c in (w, 2 * w):
        layers += [nn.Conv2d(c, 2 * c, 3, 2, 1), *create_activation(2 * c)]
    layers += [Dual(4 * w, inner) for _ in range(blocks)]
    for c in (2 * w, w):
        layers += [nn.ConvTranspose2d(2 * c, c, 3, 2, 1, 1), *create_activation(c)]
    return nn.Sequential(*layers, create_conv(w, outputs, 7), nn.Tanh())


def create_discriminator(c, w):
    layers = []
    for level, stride in enumerate((2, 2, 2, 1)):
        layers.append(nn.Conv2d(c, c := w << level, 4, stride, 1))
        layers += [nn.InstanceNorm2d(c)] * bool(level) + [nn.LeakyReLU(0.2, True)]
    return nn.Sequential(*layers, nn.Conv2d(c, 1, 4, 1, 1))


def create_vgg(stages):
    return create_vgg16(64)[: (4, 9, 16, 23, 30)[stages - 1]].requires_grad_(False)


def extract_taps(network, x):
    x = x.expand(-1, 3, -1, -1)
    for number, layer in enumerate(network):
        x = layer(x)
        if number in (3, 8, 15, 22, 29):
            yield x


def create_csgan_step(settings, batch, tuning):
    """It keeps no replay pool and no gate, which favours it."""
    shape = [settings[f"model.{key}"] for key in ("width", "blocks", "inner")]
    channels = 3, settings["model.channels"]
    g = tuning.prepare(
        nn.ModuleList(create_generator(a, b, *shape) for a, b in (channels[::-1], channels))
    )
    d = tuning.prepare(nn.ModuleList(create_discriminator(c, shape[0]) for c in channels))
    g_adam, d_adam = (tuning.create_adam(net, 2e-4, (0.5, 0.999)) for net in (g, d))
    locator = tuning.prepare(LandmarkNet(16, channels=3).eval().requires_grad_(False))
    features = (
        tuning.prepare(create_vgg(3)) if settings["loss.perceptual_network"] == "vgg16" else None
    )
    reals = batch["visible"], batch["crop"].expand(-1, channels[1], -1, -1)
    weights = [p.detach() for p in g.parameters()]
    average = [p.clone() for p in weights]

    @tuning.compile
    def compute_g_loss():
        fakes = [g[view](reals[1 - view]) for view in (0, 1)]
        loss = 0
        for view, (fake, real) in enumerate(zip(fakes, reals, strict=True)):
            loss += (d[view](fake) - 1).square().mean()
            loss += 10 * F.l1_loss(g[view](fakes[1 - view]), real)
            if view == 0 or not features:
                early = [
                    locator.encode(x.expand(-1, 3, -1, -1), 2 if view else 3) for x in (fake, real)
                ]
            if view == 0:
                points = [locator.locate(x[1:], 64)[0] for x in early]
                loss += 7 * torch.sub(*points).norm(dim=-1).mean() / 64
            maps = (
                [extract_taps(features, x) for x in (fake, real)]
                if features
                else [x[:3] for x in early]
            )
            loss += 4 * sum(map(F.l1_loss, *maps)) / 3
        return loss, [fake.detach() for fake in fakes]

    @tuning.compile
    def compute_d_loss(fakes):
        cases = zip(d, reals, fakes, strict=True)
        return sum((net(a) - 1).square().mean() + net(b).square().mean() for net, a, b in cases) / 2

    def step():
        d.requires_grad_(False)
        loss, fakes = compute_g_loss()
        apply_loss(g_adam, loss)
        d.requires_grad_(True)
        apply_loss(d_adam, compute_d_loss(fakes))
        torch._foreach_lerp_(average, weights, 0.02)

    return step, g
