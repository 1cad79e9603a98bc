#!/usr/bin/env bash
# Trains, sweeps, evaluates, exports and translates with the installed plugin, in the working
# directory. `thermojax` and `python` must be those of the environment that has the plugin.
set -euo pipefail
config=$(dirname "$0")/configs/regression.py
thermojax data phantom --people=1 --images=1 --size=32 --out=inputs

# Arguments: a name, a sweep axis, and the config flags.
check_translator() {
  local name=$1 axis=$2
  shift 2
  thermojax "$@" --workdir="$name" >"$name.json"
  thermojax sweep "$@" --axis="$axis" --workdir="$name-sweep" >/dev/null
  test "$(grep -c finished "$name-sweep/results.csv")" = 2
  thermojax eval "$name" >/dev/null
  thermojax export "$name" --out="$name.onnx"
  thermojax translate "$name" inputs/visible --out="$name-jax"
  thermojax translate "$name.onnx" inputs/visible --out="$name-onnx"
}

check_translator method loss.huber_delta=0.05,0.5 --config="$config"
check_translator generator loss.gan_mode=vanilla,hinge --config=favtgan \
  --config.model.{architecture=dilated,width=4} --config.data.{source=warm_shapes,size=32} \
  --config.train.steps=4

python - <<'PYTHON'
import json
from pathlib import Path

metrics = json.loads(Path("method.json").read_text())
assert metrics["test/psnr"] > metrics["test/baseline/mean/psnr"] + 6, metrics
PYTHON
