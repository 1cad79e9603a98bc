"""favtGAN in plain PyTorch: the peer for timings and for numerical checks.

The networks have the released layers and the step has the released order of work. It makes the
same corrections as thermojax (docs/favtgan.md), none of which changes the amount of arithmetic.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

REAL = 0.9
# variant: (G's label, D sees the label, weights of adversarial and auxiliary terms, scale of L_G)
VARIANTS = {
    "baseline": ("random", True, 1.0, 1.0, 1.0),
    "no_noise": ("true", True, 0.8, 0.2, 1.0),
    "noisy_labels": ("random", False, 1.0, 1.0, 0.5),
    "gaussian": ("true", False, 1.0, 1.0, 0.5),
    "pix2pix": (None, False, 1.0, 0.0, 1.0),
}


def create_block(
    conv: nn.Module, norm: bool, activation: nn.Module, dropout: float = 0
) -> nn.Sequential:
    layers = [conv, nn.InstanceNorm2d(conv.out_channels)] if norm else [conv]
    layers.append(activation)
    return nn.Sequential(*layers, nn.Dropout(dropout)) if dropout else nn.Sequential(*layers)


def create_label_plane(fc: nn.Linear, label: Tensor, like: Tensor) -> Tensor:
    return fc(label[:, None].float()).view(len(like), 1, *like.shape[2:])


class Generator(nn.Module):
    def __init__(self, variant: str, size: int = 256, width: int = 64, dropout: float = 0.5):
        super().__init__()
        depth = size.bit_length() - 1
        widths = [width * min(2**level, 8) for level in range(depth)]
        self.fc = None if variant == "pix2pix" else nn.Linear(1, size * size)
        channels = {"pix2pix": 3, "gaussian": 7}.get(variant, 4)
        self.down = nn.ModuleList()
        self.up = nn.ModuleList()
        for level, out in enumerate(widths):
            conv = nn.Conv2d(channels, out, 4, 2, 1, bias=False)
            norm = 0 < level < depth - 1
            self.down.append(create_block(conv, norm, nn.LeakyReLU(0.2), dropout * (level >= 3)))
            channels = out
        for level in reversed(range(depth - 1)):
            conv = nn.ConvTranspose2d(channels, widths[level], 4, 2, 1, bias=False)
            self.up.append(create_block(conv, True, nn.ReLU(inplace=True), dropout * (level >= 3)))
            channels = 2 * widths[level]
        self.final = nn.Sequential(
            nn.Upsample(scale_factor=2),
            nn.ZeroPad2d((1, 0, 1, 0)),
            nn.Conv2d(channels, 3, 4, padding=1),
            nn.Tanh(),
        )

    def forward(self, visible: Tensor, label: Tensor, noise: Tensor | None) -> Tensor:
        planes = [visible]
        if self.fc is not None:
            planes.append(create_label_plane(self.fc, label, visible))
        if noise is not None:
            planes.append(noise)
        x = torch.cat(planes, 1)
        skips = []
        for down in self.down:
            x = down(x)
            skips.append(x)
        for up, skip in zip(self.up, skips[-2::-1], strict=True):
            x = torch.cat([up(x), skip], 1)
        return self.final(x)


class Discriminator(nn.Module):
    def __init__(self, variant: str, size: int = 256, width: int = 64, sensors: int = 2):
        super().__init__()
        conditioned = VARIANTS[variant][1]
        self.fc = nn.Linear(1, size * size) if conditioned else None
        widths = [6 + conditioned, width, 2 * width, 4 * width, 8 * width]
        self.aux = None if variant == "pix2pix" else nn.Linear(widths[0] * size * size, sensors)
        convolutions = (nn.Conv2d(widths[i], widths[i + 1], 4, 2, 1) for i in range(4))
        self.down = nn.Sequential(
            *(
                create_block(conv, i > 0, nn.LeakyReLU(0.2, True))
                for i, conv in enumerate(convolutions)
            )
        )
        self.final = nn.Sequential(
            nn.ZeroPad2d((1, 0, 1, 0)), nn.Conv2d(widths[-1], 1, 4, padding=1, bias=False)
        )

    def forward(
        self, thermal: Tensor, visible: Tensor, label: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        planes = [thermal, visible]
        if self.fc is not None:
            planes.append(create_label_plane(self.fc, label, visible))
        x = torch.cat(planes, 1)
        return self.final(self.down(x)), None if self.aux is None else self.aux(x.flatten(1))


class Trainer(nn.Module):
    """Both networks, their optimisers and one update."""

    def __init__(self, variant: str, size: int = 256, width: int = 64, dropout: float = 0.5):
        super().__init__()
        self.variant = variant
        self.generator = Generator(variant, size, width, dropout)
        self.discriminator = Discriminator(variant, size, width)
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.normal_(module.weight, 0.0, 0.02)
        self.optimisers = [
            torch.optim.Adam(net.parameters(), 2e-4, (0.5, 0.999))
            for net in (self.generator, self.discriminator)
        ]

    def judge(
        self, name: str, thermal: Tensor, visible: Tensor, label: Tensor, target: float
    ) -> tuple[Tensor, dict[str, Tensor]]:
        _, _, adversarial_weight, auxiliary_weight, _ = VARIANTS[self.variant]
        patches, logits = self.discriminator(thermal, visible, label)
        adversarial = functional.mse_loss(patches, torch.full_like(patches, target))
        loss = adversarial_weight * adversarial
        terms = {f"{name}_adversarial": adversarial}
        if logits is not None:
            terms[f"{name}_auxiliary"] = functional.cross_entropy(logits, label)
            loss = loss + auxiliary_weight * terms[f"{name}_auxiliary"]
        return loss, terms

    def step(
        self,
        visible: Tensor,
        thermal: Tensor,
        sensor: Tensor,
        label: Tensor | None = None,
        noise: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Updates G, then D. `label` and `noise` replace the random draws, for comparisons."""
        kind, *_, scale = VARIANTS[self.variant]
        if label is None:
            label = torch.randint_like(sensor, 2) if kind == "random" else sensor
        if noise is None and self.variant == "gaussian":
            noise = torch.randn_like(visible)
        g_optimizer, d_optimizer = self.optimisers

        g_optimizer.zero_grad()
        fake = self.generator(visible, label, noise)
        adversarial_loss, terms = self.judge("g", fake, visible, label, REAL)
        l1 = functional.l1_loss(fake.float(), thermal)
        g_loss = scale * (adversarial_loss + 100 * l1)
        # D's weight gradients would be thrown away here, so a fair peer does not compute them.
        g_loss.backward(inputs=list(self.generator.parameters()))
        g_optimizer.step()

        d_optimizer.zero_grad()
        on_real, real_terms = self.judge("d_real", thermal, visible, sensor, REAL)
        on_fake, fake_terms = self.judge("d_fake", fake.detach(), visible, label, 0.0)
        d_loss = (on_real + on_fake) / 2
        d_loss.backward()
        d_optimizer.step()
        return terms | real_terms | fake_terms | {"g_l1": l1, "g_loss": g_loss, "d_loss": d_loss}


def create_favtgan_step(settings: dict, batch: dict, tuning):
    """Returns a function that takes one step of the paper's networks, and the generator."""
    shape = (settings[key] for key in ("variant", "data.size", "model.width", "model.dropout"))
    trainer = tuning.prepare(Trainer(*shape))
    networks = trainer.generator, trainer.discriminator
    trainer.optimisers = [tuning.create_adam(net, 2e-4, (0.5, 0.999)) for net in networks]
    trainer.generator.forward = tuning.compile(trainer.generator.forward)
    trainer.judge = tuning.compile(trainer.judge)
    thermal = tuning.prepare(batch["thermal"].repeat(1, 3, 1, 1))
    sensor = batch["sensor"].long()
    return lambda: trainer.step(batch["visible"], thermal, sensor), trainer.generator


def pair_parameters(trainer: Trainer, trees: dict) -> list[tuple[Tensor, np.ndarray]]:
    """Each parameter, with its counterpart in Flax's trees `g` and `d` laid out like it."""
    pairs = []
    for net, tree in ((trainer.generator, trees["g"]), (trainer.discriminator, trees["d"])):
        convolutions = {"final": next(m for m in net.final if isinstance(m, nn.Conv2d))}
        for side in ("down", "up"):
            blocks = getattr(net, side, [])
            convolutions |= {f"{side}{n}": block[0] for n, block in enumerate(blocks, 1)}
        for name, layer in convolutions.items():
            pairs.append((layer.weight, tree[name]["kernel"].transpose(3, 2, 0, 1)))
            pairs += [] if layer.bias is None else [(layer.bias, tree[name]["bias"])]
        if net.fc is not None:
            pairs.append((net.fc.weight, tree["label"]["scale"].reshape(-1, 1)))
            pairs.append((net.fc.bias, tree["label"]["bias"].ravel()))
        if getattr(net, "aux", None) is not None:
            by_channel = tree["aux"]["kernel"].reshape(-1, net.down[0][0].in_channels, 2)
            pairs.append((net.aux.weight, by_channel.transpose(2, 1, 0).reshape(2, -1)))
            pairs.append((net.aux.bias, tree["aux"]["bias"]))
    return [(parameter, np.asarray(value)) for parameter, value in pairs]
