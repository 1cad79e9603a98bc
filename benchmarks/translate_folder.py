"""Times translating a folder, reading and writing included, beside the paper's model in PyTorch.

    python benchmarks/translate_folder.py PHOTOS RUN [RUN ...]

The photographs are repeated to make 200 files. Each RUN is timed in JAX and as an exported file.
A figure is the median of three passes after a warm-up; loading the model is reported apart.
"""

import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import thermojax
from thermojax.main import HUGE_PAGES
from thermojax.runtime.files import plan_translations, translate_files

IMAGES = 200


def create_pytorch_translator():
    import torch
    from torch_favtgan import Generator

    generator = Generator("baseline").eval()

    @torch.inference_mode()
    def translate(photos, out):
        os.makedirs(out)
        for file in Path(photos).iterdir():
            image = Image.open(file).convert("RGB")
            pixels = torch.tensor(np.asarray(image.resize((256, 256), Image.Resampling.BICUBIC)))
            fake = generator(pixels.permute(2, 0, 1)[None] / 127.5 - 1, torch.zeros(1), None)
            gray = Image.fromarray(((fake[0].mean(0) + 1) * 127.5).round().byte().numpy())
            gray.resize(image.size, Image.Resampling.BICUBIC).save(f"{out}/{file.stem}.png")

    return translate


def create_thermojax_translator(run):
    translator = thermojax.load_translator(run)

    def translate(photos, out):
        if any(
            "error" in result
            for result in translate_files(translator, plan_translations([photos], out))
        ):
            raise RuntimeError("A file was not translated.")

    return translate


def measure(model, directory):
    started = time.perf_counter()
    translate = (
        create_pytorch_translator() if model == "pytorch" else create_thermojax_translator(model)
    )
    loading = time.perf_counter() - started
    seconds = []
    for photos in ("one", "photos", "photos", "photos"):
        shutil.rmtree(f"{directory}/out", ignore_errors=True)
        started = time.perf_counter()
        translate(f"{directory}/{photos}", f"{directory}/out")
        seconds.append(time.perf_counter() - started)
    return {
        "ms_per_image": statistics.median(seconds[1:]) / IMAGES * 1000,
        "loading_seconds": loading,
    }


def main(photos, *runs):
    with tempfile.TemporaryDirectory() as directory:
        for name, count in (("one", 1), ("photos", IMAGES)):
            os.mkdir(f"{directory}/{name}")
            for n, file in zip(range(count), itertools.cycle(sorted(Path(photos).iterdir()))):
                shutil.copyfile(file, f"{directory}/{name}/{n}{file.suffix}")
        models = {"pytorch": "pytorch"}
        for n, run in enumerate(runs):
            models |= {
                run: run,
                f"{run}, exported": thermojax.export(run, f"{directory}/{n}.onnx")["file"],
            }
        peer = None
        for name, model in models.items():
            environment = os.environ | (
                {} if model == "pytorch" else {"GLIBC_TUNABLES": HUGE_PAGES}
            )
            program = [sys.executable, __file__, "--one", model, directory]
            result = json.loads(subprocess.check_output(program, env=environment))
            peer = peer or result["ms_per_image"]
            result["speed_ratio"] = peer / result["ms_per_image"]
            if model != "pytorch":
                started = time.perf_counter()
                subcommand = ["translate", model, f"{directory}/one", f"--out={directory}/out"]
                subprocess.check_output([sys.executable, "-m", "thermojax.main", *subcommand])
                result["cold_start_seconds"] = time.perf_counter() - started
            print(
                json.dumps({"model": name} | {k: round(v, 2) for k, v in result.items()}),
                flush=True,
            )


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    if sys.argv[1] == "--one":
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        main(*sys.argv[1:])
