"""Each reporting command and its route, against a running server, on a usual fleet and one ten times as large."""

import os
import sys
from functools import partial

from benchmarks import fleets
from benchmarks.measure import WARPWATCH, median_seconds, report, run
from warpwatch.api.store.usage.labels import set_rules
from warpwatch.cli.demo.history import load_history
from warpwatch.cli.demo.server import PRICES
from warpwatch.core.times import DAY
from warpwatch.workloads.fleet import Fleet, catalog

WORKFLOW = catalog.DLRM.name
REPORTS = {
    "top": "/workflows",
    "top --since 30d": "/workflows?since=30d",
    "top --since 30d --by host": "/workflows?since=30d&by=host",
    "top --since 50m": "/workflows?since=50m",
    "waste": "/waste",
    "waste --since 30d --by job": "/waste?since=30d&by=job",
    "report": "/report",
    f"workflow {WORKFLOW}": f"/workflows/{WORKFLOW}",
    f"workflow {WORKFLOW} --compare 9d": f"/comparisons/{WORKFLOW}?at=9d",
    "jobs": "/jobs",
    f"jobs {WORKFLOW}": f"/jobs?workflow={WORKFLOW}",
    "hosts": "/hosts",
    "kernels": "/kernels",
    "traces": "/traces",
    f"cache stats {WORKFLOW}": f"/caches?workflow={WORKFLOW}",
    "notices": "/notices",
    "token list": "/tokens",
}


def seconds(command, env=None):
    return median_seconds(partial(run, command, env=os.environ | (env or {})), repeats=5)


def time_start_up():
    # The environment's own interpreter would also run its packages' start-up hooks, which flatters us.
    bare = seconds([sys.executable, "-S", "-c", "import site"])
    report("A bare interpreter start", bare * 1000, "ms")
    report("warpwatch --help", seconds([WARPWATCH, "--help"]) / bare, "starts", at_most=10)
    report("warpwatch top --help", seconds([WARPWATCH, "top", "--help"]) / bare, "starts")


def time_reports(gpus):
    with fleets.empty_database("SQLite") as database:
        load_history(database.store, Fleet(gpus, days=30, seed=gpus), hours_for=2 * DAY)
        set_rules(database.store, PRICES)
        database.tidy()
        home = {"WARPWATCH_HOME": str(database.settings.home)}
        report(f"{gpus:,} GPUs: top, with no server running", seconds([WARPWATCH, "top"], home) * 1000, "ms")
        with fleets.served(database) as server:
            for command, path in REPORTS.items():
                route_ms = median_seconds(partial(server.client.request, "GET", path), repeats=5) * 1000
                command_ms = seconds([WARPWATCH, *command.split()], home) * 1000
                target = 500 if command == "top" else None
                report(
                    f"{gpus:,} GPUs: {command} (route {route_ms:.0f} ms)", command_ms, "ms", at_most=target
                )


if __name__ == "__main__":
    time_start_up()
    for size in (1_000, 10_000):
        time_reports(size)
