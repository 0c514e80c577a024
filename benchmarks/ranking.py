"""The ranking of 1,024 GPUs over two days, beside Prometheus and VictoriaMetrics: `python -m benchmarks.ranking`.

All answer the same requests over HTTP on loopback, each for another period. The peers hold only the one metric that
the query needs, and evaluating their recording rules is not counted. Needs PostgreSQL, prometheus and victoria-metrics.
"""

import socket
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from random import Random
from typing import get_args

import msgspec
import urllib3

from benchmarks.fleets import DATABASES, busy_fleet, empty_database, served
from benchmarks.measure import report
from tests.support.prometheus import Prometheus
from tests.support.waiting import wait_for
from warpwatch.cli.demo.history import load_history
from warpwatch.core.answers.usage import Ranking
from warpwatch.core.figures.metrics import SM_OCCUPANCY
from warpwatch.core.figures.verdicts import Verdict
from warpwatch.core.times import DAY, HOUR, MINUTE

GPUS = 1024
METRIC = "DCGM_FI_PROF_SM_OCCUPANCY"
COUNT, SUM = "workflow:occupancy:count", "workflow:occupancy:sum"
_PERIOD = '{workflow!=""}[%(seconds)ds]'
QUERIES = {
    rules: f"topk(50, (sum by (workflow) ({count}) > 8 * sum by (workflow) (sum_over_time({total}{_PERIOD}))) / 60)"
    for rules, count, total in (
        ("", f"count_over_time({METRIC}{_PERIOD})", METRIC),
        (" with recording rules", f"sum_over_time({COUNT}{_PERIOD})", SUM),
    )
}
TARGETS = {"Prometheus": 100, "VictoriaMetrics": 50, "VictoriaMetrics with recording rules": 2}


def scraped(fleet, start):
    """{labels: {time: value}} as dcgm-exporter would give it each minute, and what two recording rules make of it."""
    raw, recorded = {}, defaultdict(lambda: defaultdict(float))
    for batch in fleet.batches(start, fleet.now):
        targets = []
        for charge in batch.charges:
            owner = charge.owner
            group = ("workflow", owner.workflow), ("team", owner.team)
            gpu = ("UUID", charge.gpu), ("Hostname", batch.host), ("modelName", charge.model)
            labels = ("__name__", METRIC), *gpu, *group, ("user", owner.user), ("hpc_job", owner.job)
            rules = (recorded[("__name__", name), *group] for name in (COUNT, SUM))
            targets.append((raw.setdefault(labels, {}), *rules))
        for row in batch.rows:
            (samples, counts, sums), moment = targets[row.charge], row.minute + 30
            samples[moment] = value = round(row.sums[SM_OCCUPANCY] / row.gpu_us, 6)
            counts[moment] += 1
            sums[moment] += value
    return raw, recorded


@contextmanager
def prometheus(series, folder):
    with (folder / "samples").open("w") as file:
        for ((_, name), *labels), samples in series.items():
            head = name + "{" + ",".join(f'{key}="{value}"' for key, value in labels if value) + "}"
            file.writelines(f"{head} {samples[moment]} {moment}\n" for moment in sorted(samples))
        file.write("# EOF\n")
    backfill = [
        "promtool",
        "tsdb",
        "create-blocks-from",
        "--quiet",
        "--max-block-duration=54h",
        "openmetrics",
    ]
    subprocess.run([*backfill, folder / "samples", folder / "data"], check=True)
    (folder / "samples").unlink()
    (folder / "empty.yml").write_text("{}")
    with closing(Prometheus(folder / "empty.yml", folder / "data")) as running:
        yield running.url


@contextmanager
def victoria_metrics(series, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = f"-httpListenAddr={address} -search.disableCache -search.latencyOffset=1s -loggerLevel=ERROR"

    def call(path, body=None):
        with suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("POST", f"http://{address}{path}", body=body, timeout=300).status < 300

    def line(labels, samples):
        moments = sorted(samples)
        values = {"values": [samples[t] for t in moments], "timestamps": [t * 1000 for t in moments]}
        return msgspec.json.encode({"metric": dict(labels)} | values)

    with subprocess.Popen(
        ["victoria-metrics", f"-storageDataPath={folder / 'data'}", *options.split()]
    ) as process:
        try:
            wait_for(lambda: call("/health"))
            assert call("/api/v1/import", b"\n".join(line(*each) for each in series.items()))
            assert call("/internal/force_flush")
            yield f"http://{address}"
        finally:
            process.terminate()


def median_over_periods(ask, start, now):
    """Ask for 80 periods of 32 to 49 hours, in a fixed disorder. Those that end now have no end."""
    ends = [None, *(now // HOUR * HOUR - hours * HOUR for hours in range(7))]
    periods = [(start + hours * HOUR, end) for hours in range(10) for end in ends]
    Random(0).shuffle(periods)
    times = []
    for period in periods:
        started = time.perf_counter()
        ask(*period)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def ask_peer(url, query, now, start, end):
    fields = {"query": query % {"seconds": (end or now) - start}, "time": end or now}
    answer = urllib3.request("GET", f"{url}/api/v1/query", fields=fields, timeout=120)
    assert answer.status == 200
    return answer


def ask_us(client, start, end):
    return client.request("GET", "/workflows", params={"since": start, "until": end})


def time_peers(fleet, start, top):
    times, (raw, recorded) = {}, scraped(fleet, start)
    report("Series, one for each GPU of each job", len(raw))
    for name, peer in (("Prometheus", prometheus), ("VictoriaMetrics", victoria_metrics)):
        for rules, series in zip(QUERIES, (raw, recorded), strict=True):
            with tempfile.TemporaryDirectory() as scratch:
                with peer(series, Path(scratch)) as url:
                    ask = partial(ask_peer, url, QUERIES[rules], fleet.now)
                    rows = wait_for(lambda ask=ask: ask(start, None).json()["data"]["result"])
                    assert_same(top, {row["metric"]["workflow"]: float(row["value"][1]) for row in rows})
                    times[name + rules] = median_over_periods(ask, start, fleet.now)
                report(name + rules, times[name + rules] * 1000, "ms")
                if not rules:
                    size = sum(path.stat().st_size for path in Path(scratch).rglob("*") if path.is_file())
                    gpu_days = GPUS * (fleet.now - start) / DAY
                    report(f"{name}: minute data of one metric", size / gpu_days / 1000, "KB a GPU-day")
    return times


def assert_same(ours, theirs):
    """Workflows that tie for the last place may differ."""
    first, second = ({name: round(hours * 60) for name, hours in top.items()} for top in (ours, theirs))
    assert len(first) == 50 and sorted(first.values()) == sorted(second.values()), (first, second)
    assert all(second.get(name) == held for name, held in first.items() if held > min(first.values()))


def main():
    fleet = busy_fleet(GPUS, days=2)
    start = (fleet.now - 2 * DAY) // HOUR * HOUR  # what `2d` means
    times = {}
    for name in DATABASES:
        with ExitStack() as stack:
            database = stack.enter_context(empty_database(name))
            load_history(database.store, fleet, minutes_for=60 * MINUTE)
            database.tidy()
            client = stack.enter_context(served(database)).client
            started = time.perf_counter()
            # The peers cannot leave saturated workflows out, as the default list does.
            rows = client.get("/workflows", Ranking, {"since": start, "verdict": get_args(Verdict)}).rows
            report(
                f"warpwatch on {name}, first after a start",
                (time.perf_counter() - started) * 1000,
                "ms",
            )
            top = {row.name: row.gpu_hours for row in rows}
            times[name] = median_over_periods(partial(ask_us, client), start, fleet.now)
            report(f"warpwatch on {name}", times[name] * 1000, "ms")
    for peer, theirs in time_peers(fleet, start, top).items():
        for name, ours in times.items():
            report(f"On {name}, against {peer}", theirs / ours, "times as fast", at_least=TARGETS.get(peer))
    print("All gave the same top 50.")


if __name__ == "__main__":
    main()
