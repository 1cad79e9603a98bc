"""The favtGAN paper's Table 1, and the pix2pix controls that it lacks on the two street mixes.

    thermojax sweep --config=configs/favtgan_table1.py --config.data.manual_dir=DOWNLOADS --dry_run

For the paper's ADAS and IRIS images, put its repository (github.com/umbc-sanjaylab/favtGAN) in
DOWNLOADS too. The log states which file lists each dataset used.

Each run is 2,000 epochs at the paper's size, which needs accelerators.
"""

from ml_collections import ConfigDict

from thermojax.configs import favtgan
from thermojax.pipelines.settings import validate_preset
from thermojax.pipelines.sweep_plan import Sweep

_SETS = {"E": "eurecom", "I": "iris", "A": "adas", "O": "osu"}

# The mix, the variant, and the published (SSIM, PSNR) on each set's test faces.
_TABLE: list[tuple[str, str, dict[str, tuple[float, float]]]] = [
    ("E", "pix2pix", {"eurecom": (0.906, 32.048)}),
    ("I", "pix2pix", {"iris": (0.685, 24.158)}),
    ("EI", "pix2pix", {"eurecom": (0.924, 32.133), "iris": (0.681, 23.946)}),
    ("EI", "baseline", {"eurecom": (0.925, 32.366), "iris": (0.682, 24.060)}),
    ("EI", "no_noise", {"eurecom": (0.914, 29.230), "iris": (0.653, 22.000)}),
    ("EI", "noisy_labels", {"eurecom": (0.925, 31.835), "iris": (0.682, 23.990)}),
    ("EI", "gaussian", {"eurecom": (0.909, 28.242), "iris": (0.652, 22.083)}),
    ("EA", "pix2pix", {}),
    ("EA", "baseline", {"eurecom": (0.931, 33.104)}),
    ("EA", "noisy_labels", {"eurecom": (0.931, 33.139)}),
    ("IO", "pix2pix", {}),
    ("IO", "baseline", {"iris": (0.686, 24.474)}),
    ("IO", "noisy_labels", {"iris": (0.690, 24.797)}),
]


def _list_metrics(faces: str) -> list[str]:
    return [f"test/source/{faces}/as_published/{metric}" for metric in ("ssim", "psnr")]


def get_config(preset: str = "") -> ConfigDict:
    validate_preset(preset)
    config = favtgan.get_config("paper")
    config.eval.as_published = True
    config.sweep = Sweep(
        runs=[
            {
                "name": f"{mix}-{variant}",
                "variant": variant,
                "data.source": ",".join(f"{_SETS[letter]}/favtgan" for letter in mix),
            }
            for mix, variant, _ in _TABLE
        ],
        baselines=[{"name": "E-pix2pix"}, {"name": "I-pix2pix"}],
        metrics=[*_list_metrics("eurecom"), *_list_metrics("iris")],
        published={
            f"{mix}-{variant}": {
                metric: value
                for faces, values in published.items()
                for metric, value in zip(_list_metrics(faces), values, strict=True)
            }
            for mix, variant, published in _TABLE
        },
        note="The published figures are probably training-set scores: the released loader adds the "
        "test folder to the training data. Ours are on unseen people, so expect them to be lower. "
        "Both are measured the released way: images stretched together to 8 bits, and a 7x1 window "
        "for SSIM. The ADAS and IRIS pairs are the paper's only if its file lists were in "
        "data.manual_dir; otherwise they are evenly spaced.",
    )
    return config
