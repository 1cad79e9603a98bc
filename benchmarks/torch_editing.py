"""The small CLIP, StyleCLIP's mappers and the restorer, in plain PyTorch.

Frozen networks have random weights, which cost the same.
"""

import itertools

import torch
from torch import nn
from torch.nn import functional as F
from torch_recognition import create_backbone
from torch_styles import TAPS, Linear, create_generator
from torch_tuning import apply_loss

from thermojax.models.weights.store import load_model


def create_encoder(width, layers, heads):
    options = {"activation": lambda x: x * (1.702 * x).sigmoid(), "batch_first": True}
    return nn.ModuleList(
        nn.TransformerEncoderLayer(width, heads, 4 * width, 0, norm_first=True, **options)
        for _ in range(layers)
    )


class Clip(nn.Module):
    def __init__(self, settings):
        super().__init__()
        s = {key.removeprefix("model."): value for key, value in settings.items()}
        w = s["width"]
        t = s["text_width"]
        stem = s["stem"]
        widths = [3, *(w >> stem - level for level in range(stem))]
        layers = []
        for level, pair in enumerate(itertools.pairwise(widths)):
            layers += [nn.Conv2d(*pair, 3, 1 + bool(level), 1), nn.ReLU(True)]
        patch = s["patch"] >> max(0, stem - 1)
        self.patches = nn.Sequential(*layers, nn.Conv2d(widths[-1], w, patch, patch, bias=False))
        self.first = nn.Parameter(torch.randn(1, 1, w))
        self.scale = nn.Parameter(torch.ones(1))
        self.positions = nn.Parameter(torch.randn(1 + (s["data.size"] // s["patch"]) ** 2, w))
        self.vision = nn.Sequential(nn.LayerNorm(w), *create_encoder(w, s["layers"], s["heads"]))
        self.token_embedding, self.order = (
            nn.Embedding(s[key], t) for key in ("vocabulary", "length")
        )
        self.text = create_encoder(t, s["text_layers"], s["text_heads"])
        self.of_image, self.of_text = (
            nn.Sequential(nn.LayerNorm(c), nn.Linear(c, s["features"], bias=False)) for c in (w, t)
        )

    def encode_images(self, images):
        x = self.patches(images).flatten(2).mT
        x = torch.cat([self.first.expand(len(x), 1, -1), x], 1) + self.positions
        return F.normalize(self.of_image(self.vision(x)[:, 0]))

    def forward(self, batch):
        tokens = batch["tokens"].long()
        label = batch["label"]
        x = self.token_embedding(tokens) + self.order.weight
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], x.device)
        for layer in self.text:
            x = layer(x, mask, is_causal=True)
        text = F.normalize(self.of_text(x[torch.arange(len(x), device=x.device), tokens.argmax(1)]))
        logits = self.scale.exp() * self.encode_images(batch["crop"]) @ text.T
        ground_truth = F.normalize((label[:, None] == label).float(), 1)
        return sum(
            F.cross_entropy(x, ground_truth, label_smoothing=0.02) for x in (logits, logits.T)
        )


def create_styleclip_step(settings, batch, tuning):
    """Each mapper sees only the faces of its own prompt."""
    TAPS[tuning.device] = TAPS["cpu"].to(tuning.device)
    uses = {
        r: load_model(settings[f"uses.{r}"]).settings for r in ("generator", "clip", "identity")
    }
    generator, clip, who = (
        tuning.prepare(net.eval().requires_grad_(False))
        for net in (
            create_generator(uses["generator"]),
            Clip(uses["clip"]),
            create_backbone(uses["identity"]),
        )
    )
    latent = generator.input["input"].shape[1]
    rows = 2 + len(generator.convs)
    cuts = [round(rows * fraction) for fraction in (4 / 18, 8 / 18)]
    prompt = batch["prompt"]
    count = settings["prompts"].count(";") + 1
    mappers = nn.ModuleList(
        nn.ModuleList(
            nn.Sequential(*(Linear(latent, latent, rate=0.01) for _ in range(4))) for _ in range(3)
        )
        for _ in range(count)
    )
    adam = tuning.create_adam(tuning.prepare(mappers))
    text = tuning.prepare(torch.randn(uses["clip"]["model.features"]))
    weights = [p.detach() for p in mappers.parameters()]
    average = [p.clone() for p in weights]

    @tuning.compile
    def compute_loss():
        source = generator.map_to_codes(torch.randn(len(prompt), latent, device=prompt.device))
        edited = []
        for mapper, own in zip(mappers, source.tensor_split(count), strict=True):
            parts = F.rms_norm(own, [latent]).tensor_split(cuts, 1)
            changes = [net(part) for net, part in zip(mapper, parts, strict=True)]
            edited.append(own + 0.1 * torch.cat(changes, 1))
        codes = torch.cat(edited)
        before = generator.synthesize_images(source)
        after = generator.synthesize_images(codes)
        kept = F.cosine_similarity(who(before), who(after))
        return F.mse_loss(codes, source) - (clip.encode_images(after) @ text + kept).mean()

    def step():
        apply_loss(adam, compute_loss())
        torch._foreach_lerp_(average, weights, 0.02)

    return step, mappers


def create_double_conv(a, b):
    return nn.Sequential(
        nn.Conv2d(a, b, 3, 1, 1), nn.LeakyReLU(0.2, True), nn.Conv2d(b, b, 3, 1, 1)
    )


class Transfer(nn.Module):
    def __init__(self, c, size, atoms, across, down, fraction):
        super().__init__()
        side = max(2, round(fraction * size))
        top, left = (min(size - side, round(x * size - side / 2)) for x in (down, across))
        self.window = ..., slice(top, top + side), slice(left, left + side)
        self.trust = create_double_conv(c, c)
        self.atoms = nn.Buffer(torch.randn(atoms, c * side**2), persistent=False)
        self.count = nn.Buffer(torch.ones(()), persistent=False)

    def forward(self, x, clean):
        part = x[self.window]
        rows = F.instance_norm(clean[self.window]).flatten(1)
        deviation, mean = torch.std_mean(part, (2, 3), keepdim=True)
        best = (((part - mean) * deviation).flatten(1) @ self.atoms.T).argmax(1)
        atom = self.atoms[best].view(part.shape) * deviation + mean
        nearest = (self.atoms.square().sum(1) - 2 * rows @ self.atoms.T).argmin(1)
        self.atoms.index_add_(0, nearest, (rows - self.atoms[nearest]) / self.count.add_(1))
        return atom * self.trust(atom - part)


class Restorer(nn.Module):
    PARTS = ((0.36, 0.4, 0.25), (0.64, 0.4, 0.25), (0.5, 0.57, 0.19), (0.5, 0.74, 0.31))

    def __init__(self, settings):
        super().__init__()
        w, levels, size = (settings[key] for key in ("model.width", "model.levels", "data.size"))
        widths = [w << min(n, 3) for n in range(levels + 1)]
        self.feature_weight = settings["loss.feature_weight"]
        self.encoder = nn.ModuleList(
            nn.Conv2d(a, b, 3, 1, 1) for a, b in itertools.pairwise([3, *widths])
        ).requires_grad_(False)
        self.top = create_double_conv(widths[-1], widths[-1])
        self.levels = nn.ModuleList()
        a = widths[-1]
        for level in range(levels, 0, -1):
            c = widths[level]
            atoms = settings["model.atoms"]
            parts = nn.ModuleList(Transfer(c, size >> level, atoms, *part) for part in self.PARTS)
            convs = nn.Conv2d(a, c, 3, 1, 1), nn.Conv2d(c, a := c // 2, 3, 1, 1)
            self.levels.append(
                nn.ModuleList([parts, create_double_conv(c, c), create_double_conv(c, c), *convs])
            )
        self.first = nn.Conv2d(3, a, 3, 1, 1)
        self.last = nn.Conv2d(a, 3, 3, 1, 1)
        self.blocks = nn.ModuleList(create_double_conv(a, a) for _ in range(2))

    def extract_taps(self, x):
        x = F.relu(self.encoder[0](x))
        taps = []
        for conv in self.encoder[1:]:
            taps.insert(0, x := F.relu(conv(F.max_pool2d(x, 2))))
        return taps

    def forward(self, batch):
        taps = self.extract_taps(batch["crop"])
        ground_truths = self.extract_taps(batch["clean"])
        x = taps[0] + self.top(taps[0])
        for (parts, gain, shift, mix, thin), tap, ground_truth in zip(
            self.levels, taps, ground_truths, strict=True
        ):
            guide = tap.clone()
            for part in parts:
                guide[part.window] += part(tap, ground_truth)
            x = F.leaky_relu(thin(mix(x) * (1 + gain(guide)) + shift(guide)), 0.2)
            x = F.interpolate(x, scale_factor=2)
        x = x + self.first(batch["crop"])
        for block in self.blocks:
            x = x + block(x)
        restored = batch["crop"] + self.last(x)
        loss = 100 * F.mse_loss(restored, batch["clean"])
        for a, b in (
            zip(self.extract_taps(restored), ground_truths, strict=True)
            if self.feature_weight
            else ()
        ):
            loss = loss + (F.normalize(a) - F.normalize(b)).square().sum(1).mean()
        return loss
