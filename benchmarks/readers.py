"""Times each reader beside the PyPI reader of its format, where one works.

    pip install flyr fluke-thermal-reader
    python benchmarks/readers.py FILE [FILE ...]

Both sides open the file and convert every frame to °C. A figure is the median of alternating
passes, in milliseconds of process CPU time, so other load has little effect on it.
"""

import contextlib
import io
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from thermojax import UserError
from thermojax.imaging.formats.sequences import open_sequence

PASS_COUNT = 21


def read_with_thermojax(path):
    for frame in open_sequence(path).iterate_frames():
        values = frame.thermal.values
    return values


def read_with_cptv(path):
    import cptv

    with path.open("rb") as file:
        for frame in cptv.CPTVReader(file):
            celsius = frame.pix * 0.01 - 273.15
    return celsius


def read_with_infiray_irg(path):
    import infiray_irg

    return infiray_irg.load(path.read_bytes())[1]


def read_with_flyr(path):
    import flyr

    return flyr.unpack(str(path)).celsius


def read_with_fluke_thermal_reader(path):
    import fluke_thermal_reader

    return fluke_thermal_reader.read_is2(str(path))["data"]


PEERS = {
    ".cptv": ("cptv", read_with_cptv),
    ".irg": ("infiray-irg", read_with_infiray_irg),
    ".jpg": ("flyr", read_with_flyr),
    ".is2": ("fluke-thermal-reader", read_with_fluke_thermal_reader),
}


def measure_milliseconds(read, path):
    start = time.process_time()
    read(path)
    return 1000 * (time.process_time() - start)


def measure_file(path):
    values = read_with_thermojax(path)
    result = {"file": path.name, "frame_count": open_sequence(path).count_frames()}
    readers = {"thermojax_ms": read_with_thermojax}
    if peer := PEERS.get(path.suffix.lower()):
        result["peer"], read_with_peer = peer
        try:
            difference = np.abs(read_with_peer(path) - values)
            result["median_difference_kelvin"] = round(float(np.nanmedian(difference)), 4)
            readers["peer_ms"] = read_with_peer
        except Exception as error:  # flyr reads only FLIR's JPEGs, and a peer may be missing.
            result["peer_error"] = f"{type(error).__name__}: {error}"[:100]
    passes = [
        {key: measure_milliseconds(read, path) for key, read in readers.items()}
        for _ in range(PASS_COUNT)
    ]
    return result | {key: round(statistics.median(p[key] for p in passes), 3) for key in readers}


def main(paths):
    for path in map(Path, paths):
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # Some peers print their progress.
                result = measure_file(path)
        except UserError as error:
            result = {"file": path.name, "error": str(error)}
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
