#!/usr/bin/env bash
# The tests that need no window, which run on a GPU where there is one, and then the benchmark beside a DataLoader loop.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export PYTHONPATH=$PWD
"$python" -m pytest -m '' -p no:pytest-qt --ignore tests/viewer --ignore tests/test_cohorts.py "$@"
"$python" benchmarks/speed.py --side 24000
