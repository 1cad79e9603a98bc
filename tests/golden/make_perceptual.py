"""Makes perceptual.npz with other people's implementations, for tests/test_perceptual.py.

pip install torch torchvision timm lpips torchmetrics pytorch-fid
python tests/golden/make_perceptual.py
"""

from pathlib import Path

import numpy as np
from scipy import ndimage

WIDTHS = (64, 128, 256, 512, 512)


def images():
    """Four real and four generated grey images in [-1, 1], as [2, 4, 48, 64, 1]."""
    noise = np.random.RandomState(0).standard_normal((2, 4, 48, 64, 1))
    real = np.tanh(6 * ndimage.gaussian_filter(noise[0], (0, 2, 2, 0)))
    return np.stack([real, np.tanh(real + 0.3 * noise[1])]).astype(np.float32)


def channel_weights():
    random = np.random.RandomState(1)
    return [random.uniform(0, 0.3, (1, width, 1, 1)).astype(np.float32) for width in WIDTHS]


def main():
    import lpips
    import timm
    import torch
    from pytorch_fid.fid_score import calculate_frechet_distance
    from torchmetrics.image.kid import poly_mmd

    torch.set_grad_enabled(False)
    real, generated = torch.tensor(images()).permute(0, 1, 4, 2, 3).expand(-1, -1, 3, -1, -1)
    inception = timm.create_model("inception_v3.tv_in1k", pretrained=True, num_classes=0).eval()
    features = [
        inception(torch.nn.functional.interpolate(x, 299, mode="bilinear")).double()
        for x in (real, generated)
    ]
    moments = [m for f in features for m in (f.mean(0).numpy(), np.cov(f.numpy(), rowvar=False))]
    golden = {
        "features": features[0][0].float(),
        "fid": calculate_frechet_distance(*moments),
        "kid": poly_mmd(*features),
    }

    vgg = timm.create_model("vgg16.tv_in1k", pretrained=True).features.state_dict()
    for name, weighted in (("lpips", True), ("vgg_distance", False)):
        metric = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, lpips=weighted)
        for key, parameter in metric.net.named_parameters():
            parameter.copy_(vgg[key.partition(".")[2]])
        for layer, weights in zip(metric.lins if weighted else [], channel_weights(), strict=False):
            layer.model[1].weight.copy_(torch.tensor(weights))
        golden[name] = metric(real, generated).mean()
    np.savez_compressed(Path(__file__).with_name("perceptual.npz"), **golden)


if __name__ == "__main__":
    main()
