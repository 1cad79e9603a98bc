"""Screens simulated people, and scores and times it.

    python benchmarks/screening_clips.py MODELS [CASE ...]

MODELS is the folder that `thermojax screen --demo` makes, with a `csgan.onnx` for that case. The
settings were chosen on the people of seed 100, and these are of other seeds.
"""

import json
import sys
import tempfile
import time

import numpy as np

from thermojax.evaluation.screening import score_events
from thermojax.pipelines.screening.demo import calibrate_phantom
from thermojax.screening.screener import Screener
from thermojax.screening.wire import simulate_link
from thermojax.simulation import walks
from thermojax.simulation.rig import PhantomRig

CASES = {
    "640": {"people": 300},
    "160": {"people": 300, "rig": PhantomRig(160, height_m=0)},
    "thermal_alone": {"people": 300, "rig": PhantomRig(paired=False)},
    "head_height": {"people": 300, "rig": PhantomRig(paired=False, height_m=0)},
    "csgan": {"people": 300, "route": "csgan"},
    **{hazard: {"hazards": [hazard]} for hazard in walks.HAZARDS},
    "plain": {},
    "one_kelvin_warmer": {"rise": 1},
    # The paper's 142 people, at its 66 a minute.
    "edge": {"people": 142, "per_minute": 66, "link": (10, 100)},
    "cloud": {"people": 142, "per_minute": 66, "link": (80, 10)},
}


def run(models, directory, people=100, rig=PhantomRig(), route="direct", link=None, **scene):  # noqa: B008
    file = f"{directory}/{abs(hash((rig, route)))}.json"
    if file not in FITS:
        calibration, FITS[file] = calibrate_phantom(rig, models, route)
        calibration.save(file)
    walk = walks.create_walk(people, 1000 + people, **scene)
    screener = Screener(models, file, rig.camera)
    pairs = rig.film_walk(walk).pairs
    events = []
    seconds = []
    faces = []
    for pair in simulate_link(pairs, *link) if link else pairs:
        started = time.perf_counter()
        events += screener(*pair)
        seconds.append(time.perf_counter() - started)
        faces.append(len(screener.in_view()))
    scores = score_events(events + screener.finish(), walk, rig, screener.calibration)
    ms = 1000 * np.array([np.mean(seconds), *np.quantile(seconds, (0.5, 0.95))])
    timing = {"frames": len(seconds), "faces_per_frame": round(np.mean(faces), 2)}
    return scores | timing | {"ms_mean_median_95th": ms.round(1).tolist(), "fit": FITS[file]}


FITS = {}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for name in sys.argv[2:] or CASES:
            print(
                json.dumps({"case": name, **run(sys.argv[1], directory, **CASES[name])}), flush=True
            )
