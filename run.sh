#!/usr/bin/env bash
# ./run.sh        installs into .venv and trains the demo; flags such as --config.seed=1 pass through
# ./run.sh test   installs and runs the tests; further arguments go to pytest
set -euo pipefail
cd "$(dirname "$0")"

# CUDA 13 needs driver 580 and compute capability 7.5.
extras=test
if gpu=$(nvidia-smi --id=0 --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null); then
  IFS='., ' read -r -a numbers <<<"$gpu"
  if ((numbers[0] >= 580 && 10 * numbers[-2] + numbers[-1] >= 75)); then
    extras+=,cuda
  else
    extras+=,cuda12
  fi
fi

expected_stamp="$(cat .python-version pyproject.toml constraints.txt | cksum) $extras $PWD"
if [[ "$(cat .venv/installed 2>/dev/null)" != "$expected_stamp" ]]; then
  echo "Installing thermojax[$extras] into .venv, which takes a few minutes." >&2
  # uv finds or downloads the Python in .python-version, whatever the default Python is.
  if ! uv=$(command -v uv); then
    bootstrap=$(mktemp -d)
    # Outside the checkout, pyenv does not require that version for python3.
    (cd "$bootstrap" && python3 -m venv . && bin/pip install --quiet --disable-pip-version-check uv) >&2
    uv=$bootstrap/bin/uv
  fi
  "$uv" venv --quiet --clear --seed --python "${PYTHON:-$(<.python-version)}" .venv
  "$uv" pip install --quiet --compile-bytecode --python .venv -c constraints.txt -e ".[$extras]"
  rm -rf "${bootstrap:-}"
  echo "$expected_stamp" >.venv/installed
fi

if [[ "${1:-}" == test ]]; then
  exec .venv/bin/python -m pytest "${@:2}"
fi
exec .venv/bin/python -m thermojax.main --config=configs/favtgan.py "$@"
