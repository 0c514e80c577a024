"""`warpwatch import` as a whole process, beside the floor: fetching and decoding the same five-minute means.

    python -m benchmarks.importing [GPUS DAYS]

The simulated fleet is scraped every five minutes, so that loading it into VictoriaMetrics does not take
longer than the rest. An import's answers are as large as with scrapes every 30 seconds.
"""

import json
import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import msgspec
import urllib3

from benchmarks.measure import WARPWATCH, cpu_seconds, report, run
from tests.support.exporter import SHOWABLE_BLOCKS, STOCK, exporter_series, sacct_dump
from tests.support.prometheus import VictoriaMetrics
from warpwatch.core import dcgm
from warpwatch.core.times import DAY, HOUR
from warpwatch.workloads.fleet import Fleet
from warpwatch.workloads.fleet import fleet as simulator

STEP_S = 300
YEAR_OF_2000 = 2000 * 365
# The counters that an import reads, of those that are on by default.
NAMES = [field.names[0] for field in dcgm.FIELDS if field.id in STOCK and field.metric != "temperature_c"]


class Series(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, float]]


class Data(msgspec.Struct):
    result: list[Series]


class Answer(msgspec.Struct):
    data: Data


def floor_cpu_s(url, start, end):
    started, decoder = time.process_time(), msgspec.json.Decoder(Answer, strict=False)
    for first in range(start, end, 12 * HOUR):
        for name in NAMES:
            period = {
                "start": first + STEP_S,
                "end": min(end, first + 12 * HOUR),
                "step": STEP_S,
                "nocache": 1,
            }
            fields = {"query": f"avg_over_time({name}[{STEP_S}s])", **period}
            decoder.decode(
                urllib3.request("GET", f"{url}/api/v1/query_range", fields=fields, timeout=600).data
            )
    return time.process_time() - started


def main(gpus=1024, days=30):
    end = int(time.time()) // HOUR * HOUR - HOUR
    start = end - days * DAY
    fleet = Fleet(gpus, days=days + 1, now=end + HOUR, blocks=SHOWABLE_BLOCKS)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Loaded by a child, so that this process stays small for those that it measures.
        with closing(VictoriaMetrics([], folder)) as server:
            if not (child := os.fork()):
                # A row for each GPU, which the simulator otherwise gives only by the minute.
                add_rows = simulator._add_rows
                simulator._add_rows = lambda *rest, each_gpu: add_rows(*rest, each_gpu=True)
                server.add(exporter_series(fleet.batches(start, end, STEP_S), interval_s=STEP_S))
                (folder / "sacct").write_text(sacct_dump(fleet.batches(start, end, HOUR)))
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            before_s = cpu_seconds(server.process.pid)
            command = [
                WARPWATCH,
                "import",
                server.url,
                "--since",
                start,
                "--sacct",
                folder / "sacct",
                "--json",
            ]
            cost = run(command, env=os.environ | {"WARPWATCH_HOME": str(folder / "home")})
            between_s = cpu_seconds(server.process.pid)
            floor_s = floor_cpu_s(server.url, start, end)
            after_s = cpu_seconds(server.process.pid)
        store_mib = sum(path.stat().st_size for path in (folder / "home").glob("warpwatch.db*")) / 2**20
    report(f"{gpus:,} GPUs over {days} days: imported", json.loads(cost.stdout)["gpu_hours"], "GPU hours")
    report("  wall time", cost.wall_s, "s")
    report("  CPU time, with the store's", cost.cpu_s, "s")
    report("  against only fetching and decoding", cost.cpu_s / floor_s, "times", at_most=4)
    report("  VictoriaMetrics' CPU time", between_s - before_s, "s")
    report("  against that for the means alone", (between_s - before_s) / (after_s - between_s), "times")
    report("  peak memory", cost.peak_mib, "MiB", at_most=300)
    report("  store", store_mib, "MiB")
    report(
        "  CPU time for a year of 2,000 GPUs, at this rate",
        cost.cpu_s * YEAR_OF_2000 / gpus / days / 60,
        "min",
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
