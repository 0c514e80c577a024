"""Runs every benchmark, one after another. One that fails does not stop the rest."""

import os
import subprocess
import sys

NAMES = (
    "commands daemon replay importing ranking ingest storage contention fleet_scale sweep "
    "analyze trace pages cache block_io"
)

failed = []
for name in NAMES.split():
    print(f"\n== {name}", flush=True)
    if subprocess.run(
        [sys.executable, "-m", f"benchmarks.{name}"], env=os.environ | {"OMP_NUM_THREADS": "1"}
    ).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
