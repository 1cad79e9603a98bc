"""Times each verb from a cold start, on a usual input and on ten times as much.

    python benchmarks/interfaces.py RUNS [VERB ...]

RUNS has finished runs of the default configs, under their names: favtgan, detector, landmarks,
classifier, facenet, restorer, stylegan2 and styleclip; and `screening-demo`. Each verb is timed as
a command. Its Python function is what the command calls, and is timed on the usual input alone.
Inputs are simulated people whom no model has seen. Programs that were compiled before stay cached.
"""

import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time

DEMO = "--models=runs/screening-demo/models", "--calibration=runs/screening-demo/rig.json"
# The command, and the same in Python. {n} is 1 or 10. `in1` has 60 pairs, and `few1` has 2.
SUBCOMMANDS = {
    "--help": ("--help", None),
    "a mistyped flag": ("read --emisivity=1 a", None),
    "read": ("read frame{n}.csv", "describe_thermal('frame1.csv')"),
    "data phantom": ("data phantom --people={n}0 --out={out}", "write_phantom(out, 10)"),
    "data check": ("data check in{n}", "check_source('in1')"),
    "data prepare": ("data prepare in{n}", "prepare_source('in0')"),
    "eval": ("eval runs/favtgan --data=in{n}", "evaluate('runs/favtgan', 'in1')"),
    "data forget": ("data forget in{n}", "forget_source('in0')"),
    "data register": (
        "data register in{n} --rig --out={out}",
        "register_source('in1', out, rig=True)",
    ),
    "data align": (
        "data align in{n} --detector=runs/screening-demo/models/visible_detector.onnx "
        "--landmarks=runs/screening-demo/models/visible_landmarks.onnx --out={out}",
        "align_source('in1', out, 'runs/screening-demo/models/visible_detector.onnx', "
        "'runs/screening-demo/models/visible_landmarks.onnx')",
    ),
    "export": ("export runs/facenet --out=facenet.onnx", "export('runs/facenet', out + '.onnx')"),
    "translate": (
        "translate runs/favtgan in{n}/visible --out={out}",
        "translate('runs/favtgan', ['in1/visible'], out)",
    ),
    "detect": (
        "detect runs/detector in{n}/thermal --landmarks=runs/landmarks",
        "detect('runs/detector', ['in1/thermal'], 'runs/landmarks')",
    ),
    "classify": (
        "classify runs/classifier in{n}/thermal --detector=runs/detector",
        "classify('runs/classifier', ['in1/thermal'], 'runs/detector')",
    ),
    "enroll": ("enroll facenet.onnx in{n} --gallery={n}.db", "enroll('facenet.onnx', 'in1', out)"),
    "identify": (
        "identify facenet.onnx in{n}/thermal --gallery={n}.db",
        "identify('facenet.onnx', ['in1/thermal'], '1.db')",
    ),
    "restore": (
        "restore runs/restorer in{n}/visible --out={out}",
        "restore('runs/restorer', ['in1/visible'], out)",
    ),
    "generate": (
        "generate runs/stylegan2 --count={n}00 --out={out}",
        "generate('runs/stylegan2', out, 100)",
    ),
    "project": (
        "project runs/stylegan2 few{n}/visible --out={out}",
        "project('runs/stylegan2', ['few1/visible'], out)",
    ),
    "edit": (
        "edit runs/styleclip few{n}/visible --prompt=smile --out={out}",
        "edit(thermojax.load_editor('runs/styleclip'), 'smile', out, ['few1/visible'])",
    ),
    "calibrate readings": (
        "calibrate readings study{n}.csv --skin=skin --oral=oral",
        "calibrate_readings('study1.csv', 'skin', 'oral')",
    ),
    "record": (
        "record clip{n} --seconds=999 --out={out}",
        "record(thermojax.open_stream('clip1'), out, 999)",
    ),
    "screen": (
        f"screen clip{{n}} {' '.join(DEMO)}",
        "screen(thermojax.open_stream('clip1'), 'runs/screening-demo/models', "
        "'runs/screening-demo/rig.json')",
    ),
}
SCRIPT = "import thermojax; out = {!r}; x = thermojax.{}; hasattr(x, '__next__') and list(x)"


def write_inputs():
    import numpy as np

    import thermojax
    from thermojax.simulation import walks
    from thermojax.simulation.rig import PhantomRig

    random = np.random.default_rng(0)
    thermojax.write_phantom("in0", people=10, seed=20)
    for n in (1, 10):
        thermojax.write_phantom(f"in{n}", people=10 * n, seed=20 + n)
        thermojax.write_phantom(f"few{n}", people=2 * n, images=1, seed=20 + n)
        np.savetxt(f"frame{n}.csv", random.normal(30, 2, (512, 640 * n)), "%.2f", ",")
        core, skin = walks.draw_temperatures(np.arange(1000 * n) % 6 == 0, random)
        table = np.c_[skin, core]
        np.savetxt(f"study{n}.csv", table, "%.2f", ",", header="skin,oral", comments="")
        thermojax.record(PhantomRig().film_walk(walks.create_walk(40, 20, 60)), f"clip{n}", 2 * n)


def measure(*arguments, code=0):
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if os.waitstatus_to_exitcode(status) != code:
            log.seek(0)
            sys.exit(f"{' '.join(arguments)} failed: {log.read()[-2000:]}")
    return {"seconds": round(seconds, 2), "peak_mb": usage.ru_maxrss // 1024}


def main(names):
    for number, name in enumerate(names):
        command, call = SUBCOMMANDS[name]
        result = {"verb": name}
        for n in (1, 10) if "{n}" in command else (1,):
            arguments = command.format(n=n, out=f"out{number}_{n}").split()
            result[f"{n}x"] = measure(
                "-m", "thermojax.main", *arguments, code=2 * ("mistyped" in name)
            )
        if call:
            result["python"] = measure("-c", SCRIPT.format(f"out{number}", call))
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--inputs":  # Apart, since a child starts with its parent's peak memory.
        write_inputs()
        sys.exit()
    runs = pathlib.Path(sys.argv[1]).resolve()
    script = os.path.abspath(__file__)
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        os.symlink(runs, "runs")
        measure(script, "--inputs")
        main(sys.argv[2:] or SUBCOMMANDS)
