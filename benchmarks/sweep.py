"""A sweep with a run id in each of 50,000 and 500,000 workflow names: `python -m benchmarks.sweep [DATABASE]`."""

import os
import sys
import time
from functools import partial
from pathlib import Path
from random import Random

from benchmarks import fleets
from benchmarks.measure import WARPWATCH, median_seconds, report, run
from warpwatch.core.process.client import API
from warpwatch.core.times import DAY, HOUR, MINUTE

GPUS, RUN_S = 1000, 10 * MINUTE
ADDRESSES = {"top": f"{API}/workflows", "waste": f"{API}/waste", "jobs": f"{API}/jobs", "the Fleet page": "/"}


def write_recording(path, runs):
    random, start = Random(runs), int(time.time()) // HOUR * HOUR - 5 * DAY
    with path.open("w") as file:
        file.write("timestamp,host,gpu,workflow,job,user,team,gpu_util,sm_active,sm_occupancy\n")
        for number in range(runs):
            (turn, gpu), busy = divmod(number, GPUS), random.random()
            owner = f"lr-search-{random.getrandbits(48):012x},{number},user{gpu % 40},team{gpu % 7}"
            figures = f"{busy:.3f},{busy * 0.9:.3f},{busy * 0.3:.3f}"
            file.write(f"{start + turn * RUN_S},node{gpu // 8},{gpu % 8},{owner},{figures}\n")


def peak_mib(pid):
    [line] = (
        line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith("VmHWM")
    )
    return int(line.split()[1]) / 1024


def measure(name, runs):
    with fleets.empty_database(name) as database:
        settings, label = database.settings, f"{runs:,} names"
        env = os.environ | {"WARPWATCH_HOME": str(settings.home), "WARPWATCH_DATABASE": settings.database}
        write_recording(settings.home / "sweep.csv", runs)
        loading = run([WARPWATCH, "replay", settings.home / "sweep.csv"], env=env)
        report(
            f"{label}: loading, in {loading.peak_mib:.0f} MiB", loading.cpu_s / runs * 1e6, "CPU-µs a name"
        )
        database.tidy()
        alone = run([WARPWATCH, "top"], env=env)
        report(f"{label}: top with no server running", alone.cpu_s, "CPU-seconds", at_most=1)
        report(f"{label}: its peak memory", alone.peak_mib, "MiB", at_most=400)
        with fleets.served(database) as server:
            for what, address in ADDRESSES.items():
                ask, started = partial(server.client.request, "GET", address, prefix=""), time.perf_counter()
                ask()
                first_s = time.perf_counter() - started
                report(f"{label}: {what} (first {first_s:.2f})", median_seconds(ask, 3), "s", at_most=1)
                report(
                    f"{label}: the server's peak memory so far", peak_mib(server.pids[0]), "MiB", at_most=400
                )


if __name__ == "__main__":
    for size in (50_000, 500_000):
        measure(sys.argv[1] if sys.argv[1:] else "SQLite", size)
