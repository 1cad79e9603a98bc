"""Times `data prepare` on 2,000 and 20,000 pairs, first from nothing and then from its copy.

    python benchmarks/prepare_data.py

A pair is a 320x240 JPEG and a 160x120 16-bit PNG, about 60 kB together.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np


def write_pairs(directory, count):
    random = np.random.default_rng(0)
    visible = cv2.resize(random.integers(256, size=(120, 160, 3), dtype=np.uint8), (320, 240))
    thermal = random.integers(7000, 8000, (120, 160), dtype=np.uint16)
    for name, image in (("visible/{}.jpg", visible), ("thermal/{}.png", thermal)):
        (directory / name).parent.mkdir(parents=True)
        for n in range(count):
            cv2.imwrite(directory / name.format(n), np.roll(image, n))
    return sum(file.stat().st_size for file in directory.rglob("*.*"))


def prepare(directory):
    program = [sys.executable, "-m", "thermojax.main", "data", "prepare", directory / "pairs"]
    environment = os.environ | {"THERMOJAX_CACHE": f"{directory}/cache"}
    started = time.perf_counter()
    process = subprocess.Popen(program, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("data prepare failed")
    return {
        "seconds": round(time.perf_counter() - started, 1),
        "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 2),
    }


for count in (2_000, 20_000):
    with tempfile.TemporaryDirectory() as name:
        gigabytes = round(write_pairs(Path(name) / "pairs", count) / 1e9, 2)
        first = prepare(Path(name))
        again = prepare(Path(name))
        print(json.dumps({"pairs": count, "gigabytes": gigabytes, "first": first, "again": again}))
