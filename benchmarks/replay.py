"""`warpwatch replay` as a whole process, beside the floor: Python's csv module reading the same file."""

import os
import random
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.measure import WARPWATCH, report, run

HEADER = "timestamp,host,gpu,model,job,workflow,gpu_util,sm_active,sm_occupancy,tensor_active,dram_active,power_w\n"
FLOOR = "import csv, sys; sum(1 for _ in csv.reader(open(sys.argv[1])))"


def write(path, rows, gpus, step_s, iso):
    chance = random.Random(rows)
    with path.open("w") as file:
        file.write(HEADER)
        for tick in range(rows // gpus):
            moment = 1_774_942_200 + tick * step_s
            stamp = datetime.fromtimestamp(moment, UTC).isoformat() if iso else moment
            for gpu in range(gpus):
                job, active = gpu // 4 + 1000 * (moment // 7200), chance.random()
                counters = (
                    f"{active:.2f},{active * 0.9:.3f},{active * 0.2:.3f},{active / 3:.3f},{active / 2:.3f}"
                )
                file.write(
                    f"{stamp},n{gpu // 8},{gpu % 8},H100,{job},w{job % 50},{counters},{active * 700:.1f}\n"
                )


def main():
    cases = [
        ("8 GPUs every second", 500_000, 8, 1, False),
        ("8 GPUs every second", 5_000_000, 8, 1, False),
        ("1,024 GPUs every 10 s, ISO times", 1_000_000, 1024, 10, True),
        ("1,024 GPUs every minute", 500_000, 1024, 60, False),
    ]
    for name, rows, *shape in cases:
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, "r.csv"), rows, *shape)
            cost = run(
                [WARPWATCH, "replay", "r.csv"], cwd=folder, env=os.environ | {"WARPWATCH_HOME": folder}
            )
            floor = run([sys.executable, "-c", FLOOR, "r.csv"], cwd=folder)
        report(f"{name}, {rows:,} rows: speed", rows / cost.wall_s, "rows/s", at_least=100_000)
        report("  CPU time against csv.reader alone", cost.cpu_s / floor.cpu_s, "times")
        report("  peak memory", cost.peak_mib, "MiB")


if __name__ == "__main__":
    main()
