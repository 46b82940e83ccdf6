#!/usr/bin/env bash
# Builds the source archive and, from it, the wheel; then uses the wheel away from the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv venv
venv/bin/pip install --quiet build
venv/bin/python -m build --outdir dist "$checkout" >build.log 2>&1 || { cat build.log; exit 1; }
venv/bin/pip install --quiet "$(echo dist/*.whl)[demo]"

venv/bin/python - "$checkout" dist/*.whl <<'PYTHON'
import sys
from pathlib import Path
from zipfile import ZipFile

checkout, names = Path(sys.argv[1]), set(ZipFile(sys.argv[2]).namelist())
packages = {name.split("/")[0] for name in names if ".dist-info/" not in name}
assert packages == {"stream_lms"}, packages
for folder, prefix in (("stream_lms", ""), ("consumers", "stream_lms/")):
    for path in (checkout / folder).rglob("*.*"):
        if "__pycache__" not in path.parts:
            assert prefix + path.relative_to(checkout).as_posix() in names, path
assert "stream_lms/py.typed" in names
PYTHON

{ echo x,y; for i in $(seq 300); do echo "$((i * 7 % 31)),$((2 * (i * 7 % 31) + i % 2))"; done; } >line.csv
venv/bin/stream-lms replay line.csv --target y --save model --report report.html --json |
  venv/bin/python -c 'import json, sys; assert abs(json.load(sys.stdin)["weights"]["x"] - 2) < 0.05'
venv/bin/stream-lms inspect model >/dev/null
venv/bin/stream-lms demo >demo.log 2>&1 || { cat demo.log; exit 1; }
echo "The wheel installs, replays, reports and runs the demo."
