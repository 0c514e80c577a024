"""GPUs that one core can take in, server and database together: `python -m benchmarks.ingest [DATABASE...]`.

Each host of 100,000 GPUs sends its minute over HTTP, with its own token and connection, at the rate of a fleet of
250,000 GPUs. The first minute opens the connections and is not counted. Needs PostgreSQL.
"""

import sys
import time

from benchmarks.fleets import DATABASES, empty_database, enrol, large_fleet, requests_of, send_minutes, served
from benchmarks.measure import pss_mib, report
from warpwatch.core.answers.usage import Ranking

GPUS = 100_000
TARGET_GPUS = 250_000
MINUTES = 2


def measure(name, fleet):
    with empty_database(name) as database, served(database) as server:
        secrets, marks = enrol(database, fleet.hosts), []
        minutes = [
            (requests_of(fleet, secrets, fleet.now - 60 * ago), 60 * GPUS / TARGET_GPUS)
            for ago in range(MINUTES, 0, -1)
        ]
        send_minutes(
            server.client.url,
            minutes,
            lambda: marks.append((server.cpu_s(), time.monotonic())),
        )
        stored = server.client.get("/workflows", Ranking, {"since": "all"}).gpu_hours
        assert round(stored * 60) == GPUS * MINUTES, stored
        cpu_s, wall_s = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
        gpu_s = GPUS * 60 * (MINUTES - 1)
        report(f"{name}: GPUs a core", gpu_s / cpu_s, at_least=TARGET_GPUS)
        report(f"{name}: the fleet that it kept up with meanwhile", gpu_s / wall_s, "GPUs")
        report(f"{name}: the server's memory", pss_mib(server.pids[0]), "MiB")


if __name__ == "__main__":
    simulated = large_fleet(days=1)
    for database_name in sys.argv[1:] or DATABASES:
        measure(database_name, simulated)
