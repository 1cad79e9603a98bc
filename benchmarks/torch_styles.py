"""StyleGAN2, with rosinality's names, and GANs N' Roses, in plain PyTorch.

Modulation is by grouped convolution, and the blur by a depthwise one, as in the released code.
"""

import itertools
import math

import torch
from torch import nn
from torch.nn import functional as F
from torch_csgan import create_vgg, extract_taps
from torch_tuning import apply_loss

TAPS = {"cpu": torch.outer(*[torch.tensor([1.0, 3, 3, 1]) / 8] * 2)}  # By device type.


def apply_activation(x):
    return F.leaky_relu(x, 0.2) * math.sqrt(2)


def blur(x, before, after=None):
    padded = F.pad(x, (before, before if after is None else after) * 2)
    return F.conv2d(padded, TAPS[x.device.type].expand(x.shape[1], 1, 4, 4), groups=x.shape[1])


def create_parameter_dict(**tensors):
    return nn.ParameterDict(tensors)


class Linear(nn.Module):
    def __init__(self, a, b, activated=True, bias=0.0, rate=1.0):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(b, a) / rate)
        self.bias = nn.Parameter(torch.full([b], bias))
        self.scale = rate / math.sqrt(a)
        self.rate = rate
        self.activated = activated

    def forward(self, x):
        y = F.linear(x, self.weight * self.scale, self.bias * self.rate)
        return apply_activation(y) if self.activated else y


class Conv(nn.Module):
    def __init__(self, a, b, k=3, down=False, activated=True, biased=True):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(b, a, k, k))
        self.bias = nn.Parameter(torch.zeros(b)) if biased else None
        self.scale = 1 / math.sqrt(a * k * k)
        self.pad = k // 2
        self.down = down
        self.activated = activated

    def forward(self, x):
        x, stride, pad = (blur(x, self.pad + 1), 2, 0) if self.down else (x, 1, self.pad)
        y = F.conv2d(x, self.weight * self.scale, self.bias, stride, pad)
        return apply_activation(y) if self.activated else y


class Residual(nn.Module):
    def __init__(self, a, b=None):
        super().__init__()
        self.main = nn.Sequential(Conv(a, a), Conv(a, b or a, down=bool(b)))
        self.skip = Conv(a, b, 1, True, False, False) if b else nn.Identity()

    def forward(self, x):
        return (self.main(x) + self.skip(x)) / math.sqrt(2)


class Modulated(nn.Module):
    def __init__(self, a, b, k, latent, up=False):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(1, b, a, k, k))
        self.modulation = Linear(latent, a, False, 1.0)
        self.up = up

    def forward(self, x, w):
        (n, _, *sides) = x.shape
        (_, b, a, k, _) = self.weight.shape
        weight = self.weight / math.sqrt(a * k * k) * self.modulation(w)[:, None, :, None, None]
        if k > 1:
            weight = weight * torch.rsqrt(weight.square().sum((2, 3, 4), keepdim=True) + 1e-8)
        x = x.reshape(1, n * a, *sides)
        if self.up:
            y = F.conv_transpose2d(
                x, weight.transpose(1, 2).reshape(n * a, b, k, k), stride=2, groups=n
            )
            return 4 * blur(y.reshape(n, b, *y.shape[2:]), 1)
        return F.conv2d(x, weight.reshape(n * b, a, k, k), padding=k // 2, groups=n).reshape(
            n, b, *sides
        )


class Styled(nn.Module):
    def __init__(self, a, b, latent, up=False, noisy=False):
        super().__init__()
        self.conv = Modulated(a, b, 3, latent, up)
        self.activate = create_parameter_dict(bias=torch.zeros(b))
        self.noise = create_parameter_dict(weight=torch.zeros(1)) if noisy else None

    def forward(self, x, w, noise=None):
        y = self.conv(x, w)
        y = y if self.noise is None else y + self.noise["weight"] * noise
        return apply_activation(y + self.activate["bias"][:, None, None])


class ToImage(nn.Module):
    def __init__(self, a, channels, latent):
        super().__init__()
        self.conv = Modulated(a, channels, 1, latent)
        self.bias = nn.Parameter(torch.zeros(1, channels, 1, 1))

    def forward(self, x, w, below=None):
        y = self.conv(x, w) + self.bias
        if below is None:
            return y
        spaced = torch.zeros_like(y)
        spaced[..., ::2, ::2] = below
        return y + 4 * blur(spaced, 2, 1)


class StyleGan2(nn.Module):
    def __init__(self, widths, layers, noisy=True):
        super().__init__()
        latent = widths[0]
        pairs = list(itertools.pairwise(widths))
        self.style = nn.Sequential(
            nn.Identity(), *(Linear(latent, latent, rate=0.01) for _ in range(layers))
        )
        self.input = create_parameter_dict(input=torch.randn(1, latent, 4, 4))
        self.conv1 = Styled(latent, latent, latent, noisy=noisy)
        self.to_rgb1 = ToImage(latent, 3, latent)
        self.convs = nn.ModuleList(
            Styled(c, b, latent, up, noisy) for a, b in pairs for c, up in ((a, True), (b, False))
        )
        self.to_rgbs = nn.ModuleList(ToImage(b, 3, latent) for _, b in pairs)
        self.noises = nn.Module()
        for n in range(1 + len(self.convs)):
            self.noises.register_buffer(f"noise_{n}", torch.randn(1, 1, *[2 ** ((n + 5) // 2)] * 2))

    def map_to_codes(self, z):
        w = self.style(z * torch.rsqrt(z.square().mean(1, keepdim=True) + 1e-8))
        return w[:, None].expand(-1, 2 + len(self.convs), -1)

    def synthesize_images(self, w):
        noises = [*self.noises.buffers()]
        x = self.conv1(self.input["input"].expand(len(w), -1, -1, -1), w[:, 0], noises[0])
        image = self.to_rgb1(x, w[:, 1])
        for n, layer in enumerate(self.convs):
            x = layer(x, w[:, n + 1], noises[n + 1])
            image = self.to_rgbs[n // 2](x, w[:, n + 2], image) if n % 2 else image
        return image

    def forward(self, z):
        return self.synthesize_images(self.map_to_codes(z))


def create_backbone(channels, width, levels):
    return [
        Conv(channels, width, 1),
        *(Residual(width << n, 2 * width << n) for n in range(levels)),
    ]


def compute_deviation(x):
    return (x.var(0, unbiased=False) + 1e-8).sqrt()


class Encoder(nn.Module):
    def __init__(self, channels, width, levels, size):
        super().__init__()
        c = width << levels
        halvings = (size >> levels).bit_length() - 3
        self.stem = nn.Sequential(*create_backbone(channels, width, levels), Residual(c))
        self.content = nn.Sequential(Conv(c, c, 1), Conv(c, c, 1))
        downs = (Conv(c, c, down=True) for _ in range(halvings))
        self.style = nn.Sequential(*downs, nn.Flatten(), Linear(16 * c, c), Linear(c, 8, False))


class Decoder(nn.Module):
    def __init__(self, channels, width, levels):
        super().__init__()
        c = width << levels
        self.mapping = nn.Sequential(*(Linear(c if n else 8, c, rate=0.01) for n in range(5)))
        self.first = nn.ModuleList([*(Styled(c, c, c) for _ in range(3)), ToImage(c, channels, c)])
        self.levels = nn.ModuleList(
            nn.ModuleList([Styled(2 * b, b, c, True), Styled(b, b, c), ToImage(b, channels, c)])
            for b in (c >> n for n in range(1, levels + 1))
        )

    def forward(self, x, style):
        w = self.mapping(style)
        (a, b, c, to_image) = self.first
        image = to_image(x := c((x + b(a(x, w), w)) / math.sqrt(2), w), w)
        for up, same, to_image in self.levels:
            image = to_image(x := same(up(x, w), w), w, image)
        return image


class Judge(nn.Module):
    def __init__(self, channels, width, levels, size):
        super().__init__()
        c = width << levels
        side = size >> levels + 3
        self.near = nn.Sequential(
            *create_backbone(channels, width, levels), Conv(c, 1, 1, activated=False)
        )
        self.far = nn.Sequential(
            *create_backbone(channels, width, levels), Residual(c, c), Residual(c, c)
        )
        self.features = nn.Sequential(
            Conv(c, c, down=True), nn.Flatten(), Linear(c * side**2, c // 4)
        )
        self.patches = Conv(c, 1, 1, activated=False)
        self.diversity = Linear(c // 4, 1, False)

    def forward(self, x):
        far = self.far(x)
        return (
            self.near(x),
            self.patches(far),
            self.diversity(compute_deviation(self.features(far))),
        )


class StyleJudge(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.first = nn.Sequential(*(Linear(c if n else 8, c) for n in range(4)))
        self.last = nn.Sequential(Linear(c + 1, c), Linear(c, 1, False))

    def forward(self, x):
        x = self.first(x)
        return [self.last(torch.cat([x, compute_deviation(x).mean().expand(len(x), 1)], 1))]


def create_generator(settings):
    return StyleGan2(
        list_widths(settings), settings["model.mapping_layers"], settings["model.noise"]
    )


def list_widths(settings):
    levels = range(2, settings["data.size"].bit_length())
    return [min(settings["model.width"], settings["model.budget"] >> level) for level in levels]


def create_stylegan2_step(settings, batch, tuning):
    """A step without the lazy regularisers. It leaves out augmentation, which favours it."""
    TAPS[tuning.device] = TAPS["cpu"].to(tuning.device)
    g = tuning.prepare(create_generator(settings))
    widths = list_widths(settings)
    real = batch["image"]
    c = widths[0]
    halvings = (Residual(*pair) for pair in itertools.pairwise(widths[::-1]))
    d = tuning.prepare(nn.ModuleList([
        nn.Sequential(Conv(3, widths[-1], 1), *halvings),
        nn.Sequential(Conv(c + 1, c), nn.Flatten(), Linear(16 * c, c), Linear(c, 1, False)),
    ]))  # fmt: skip
    g_adam, d_adam = (tuning.create_adam(net, 1e-4, (0.0, 0.99)) for net in (g, d))
    weights = [p.detach() for p in g.parameters()]
    average = [p.clone() for p in weights]

    def judge(x):
        x = d[0](x)
        return d[1](torch.cat([x, compute_deviation(x).mean().expand(len(x), 1, 4, 4)], 1))

    @tuning.compile
    def generate():
        first, second = g.map_to_codes(torch.randn(2 * len(real), c, device=real.device)).chunk(2)
        return g.synthesize_images(torch.cat([first[:, :3], second[:, 3:]], 1))

    compute_d_loss = tuning.compile(
        lambda fake: (F.softplus(-judge(real)) + F.softplus(judge(fake))).mean()
    )
    compute_g_loss = tuning.compile(lambda fake: F.softplus(-judge(fake)).mean())

    def step():
        fake = generate()
        d.requires_grad_(True)
        apply_loss(d_adam, compute_d_loss(fake.detach()))
        d.requires_grad_(False)
        apply_loss(g_adam, compute_g_loss(fake))
        torch._foreach_lerp_(average, weights, 0.005)

    return step, g


def create_gnr_step(settings, batch, tuning):
    """A step without R1, as fifteen of sixteen are.

    It has no skips and no identity loss, which favours it. Its edge channel is left empty.
    """
    TAPS[tuning.device] = TAPS["cpu"].to(tuning.device)
    width, levels, size = (settings[key] for key in ("model.width", "model.levels", "data.size"))
    channels = (3, settings["model.channels"])
    edges = int(settings["model.sharpen"])
    encoders, judges = (
        nn.ModuleList(net(c + edges, width, levels, size) for c in channels)
        for net in (Encoder, Judge)
    )
    decoders = nn.ModuleList(Decoder(c, width, levels) for c in channels)
    latent = StyleJudge(4 * width)
    g = tuning.prepare(nn.ModuleList([encoders, decoders]))
    d = tuning.prepare(nn.ModuleList([judges, latent]))
    g_adam, d_adam = (tuning.create_adam(net, 1e-4, (0.0, 0.99)) for net in (g, d))
    reals, sources = (
        [
            batch[view + end].expand(-1, c, -1, -1)
            for view, c in zip(("visible", "thermal"), channels, strict=True)
        ]
        for end in ("", "_source")
    )
    features = tuning.prepare(create_vgg(5)) if settings["loss.vgg_weight"] else None
    weights = [p.detach() for p in g.parameters()]
    average = [p.clone() for p in weights]

    def pad_channels(x):
        return F.pad(x, (0, 0, 0, 0, 0, edges))

    @tuning.compile
    def encode(encoder, x, with_content=True):
        x = encoder.stem(pad_channels(x))
        return encoder.content(x) if with_content else None, encoder.style(x)

    @tuning.compile
    def compute_vgg_loss(cycled, source):
        pairs = zip(extract_taps(features, cycled), extract_taps(features, source), strict=True)
        return sum(10 * (F.normalize(a) - F.normalize(b)).square().sum(1).mean() for a, b in pairs)

    # One compiled function for each network stays within torch.compile's limit on variants.
    decode = tuning.compile(lambda decoder, content, styles: decoder(content, styles))
    score_images = tuning.compile(
        lambda net, x, sign: sum(F.softplus(sign * y).mean() for y in net(pad_channels(x)))
    )
    score_styles = tuning.compile(
        lambda net, x, sign: sum(F.softplus(sign * y).mean() for y in net(x))
    )

    def shuffle(rows):
        return rows[torch.rand(len(rows), device=rows.device).argsort()]

    def step():
        encoded = [encode(encoder, x, False)[1] for encoder, x in zip(encoders, reals, strict=True)]
        fakes = {}
        loss = 0
        for view, source in enumerate(sources):
            (content, styles) = encode(encoders[view], source)
            other = 1 - view
            given = shuffle(torch.cat([torch.randn_like(styles), encoded[other]]))[: len(source)]
            fakes[other] = decode(decoders[other], content, given)
            kept, found = encode(encoders[other], fakes[other])
            cycled = decode(decoders[view], kept, shuffle(styles))
            loss += 50 * styles.float().var(0, unbiased=False).sum()
            loss += 20 * F.mse_loss(cycled.float(), source) + 5 * F.mse_loss(found, given)
            loss += compute_vgg_loss(cycled, source) if features else 0
        cases = [(score_images, judges[v], reals[v], fakes[v]) for v in (0, 1)]
        cases += [(score_styles, latent, torch.randn_like(styles), styles) for styles in encoded]
        d.requires_grad_(True)
        d_losses = (score(net, a, -1) + score(net, b.detach(), 1) for score, net, a, b in cases)
        apply_loss(d_adam, sum(d_losses))
        d.requires_grad_(False)
        apply_loss(g_adam, loss + sum(score(net, fake, -1) for score, net, _, fake in cases))
        torch._foreach_lerp_(average, weights, 0.001)

    return step, g
