"""Tracing: time to a diagnosis, cost to the job, and cost to the server.

python -m benchmarks.trace [latency] [startup] [polls] [fleet]
"""

import asyncio
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.measure import WARPWATCH, cpu_seconds, median_seconds, pss_mib, report, run
from benchmarks.trace_peer import TUNED, seconds_to_file
from warpwatch.api import tokens
from warpwatch.api.store.db.database import Store, database_url
from warpwatch.api.store.traces import captures, kernels, targets
from warpwatch.core.process.home import running_server
from warpwatch.core.records import Owner
from warpwatch.core.report import Kernel
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.access import TokenRequest
from warpwatch.core.wire.tracing import POLL_S, Kernels, Target, Targets, Trace, TraceOptions

JOB = Path(__file__).with_name("trace_job.py")
TRACES = 7
QUIET_S = 2.0
HOSTS = 12_500


@contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def service(command):
    with running(
        WARPWATCH, command, "--port", 0, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        process.stdout.readline()
        yield process


def latency():
    """Without a GPU, a step's cost is its CPU time."""
    with service("up"):
        for kind in ("transformer", "dense"):
            with tempfile.TemporaryFile("w+") as log:
                name = f"benchmark-{kind}-{os.getpid()}"
                command = (WARPWATCH, "run", "--workflow", name, "--", sys.executable, JOB, kind)
                with running(*command, stdout=log, stderr=subprocess.DEVNULL):
                    while not os.fstat(log.fileno()).st_size:
                        time.sleep(0.1)
                    time.sleep(QUIET_S)
                    before = _pause(3 * QUIET_S)
                    traces = [_trace(name) for _ in range(TRACES)]
                    after = _pause(3 * QUIET_S)
                log.seek(0)
                steps = [tuple(map(float, line.split())) for line in log if line.endswith("\n")]
            _report_latency(kind, traces, steps, before, after)
            if kind == "transformer":
                _report_peer(statistics.median(wait for wait, _ in traces), [sys.executable, JOB, kind])


def _report_peer(ours_s, command):
    waits = seconds_to_file(command, ["", TUNED] * 3)
    for name, theirs in (("by default", waits[::2]), ("tuned", waits[1::2])):
        report(f"  Kineto's daemon mode {name}, to the file alone, median", statistics.median(theirs), "s")
        report("    times ours", statistics.median(theirs) / ours_s, "x", at_least=2)


def _pause(seconds):
    began = time.time()
    time.sleep(seconds)
    return began, time.time()


def _trace(name):
    cost = run([WARPWATCH, "trace", name, "--duration", "500ms", "--json"])
    time.sleep(QUIET_S / 2)
    return cost.wall_s, json.loads(cost.stdout)["report"]["traces"][0]


def _report_latency(kind, traces, steps, before, after):
    def step_ms(*periods):
        return 1000 * statistics.median(cost for end, cost in steps if any(a < end < b for a, b in periods))

    waits = [wait for wait, _ in traces]
    starts = [recording["start_unix_ns"] / 1e9 for _, recording in traces]
    lengths = [recording["window_us"] / 1e6 for _, recording in traces]
    during = [
        (start + step_ms(before) / 1000, start + length)
        for start, length in zip(starts, lengths, strict=True)
    ]
    gaps = [(end, end - previous) for (previous, _), (end, _) in pairwise(steps)]
    pauses = [
        max(gap for end, gap in gaps if start < end < start + wait + 0.5)
        for start, wait in zip(starts, waits, strict=True)
    ]
    print(f"{kind} job, {statistics.median(r['events'] for _, r in traces):,} events in a trace")
    report(
        "  `warpwatch trace --duration 500ms` to its diagnosis, median",
        statistics.median(waits),
        "s",
        at_most=2,
    )
    report(f"  the slowest of {TRACES}", max(waits), "s", at_most=2)
    report("  step before any trace", step_ms(before), "ms")
    report("  step while recording", step_ms(*during), "ms")
    report("  longest step, which waits for torch's export", 1000 * max(pauses), "ms", at_most=500)
    report(f"  step after {TRACES} traces", step_ms(after), "ms")
    report("  after / before", step_ms(after) / step_ms(before), "x", at_most=1.03)


def startup():
    with service("up"):
        folder = load_settings().socket_path.parent
        while not (folder / "sitecustomize.py").exists():
            time.sleep(0.1)
        # As for another user, who cannot cache bytecode in that folder.
        probed = os.environ | {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
        pairs = [
            [run([sys.executable, "-c", "pass"], env=env).cpu_s for env in (probed, None)] for _ in range(100)
        ]
        report(
            "the probe's cost at start-up",
            1000 * statistics.median(a - b for a, b in pairs),
            "ms",
            at_most=10,
        )
        code = "import torch, time; t = time.thread_time(); import warpwatch_probe.auto; print(time.thread_time() - t)"
        costs = [
            float(run([sys.executable, "-c", code], env=probed | {"WARPWATCH_PROBE": "off"}).stdout)
            for _ in range(5)
        ]
        report("and when the job imports torch", 1000 * statistics.median(costs), "ms", at_most=10)


def polls():
    """Every host has its own token and connection, and renews its poll as a daemon does."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with service("serve") as server, closing(Store(database_url(load_settings()))) as store:
        with store.write() as connection:
            names = [f"node{n}" for n in range(min(HOSTS, most - 200))]
            secrets = {
                name: tokens.create_token(connection, TokenRequest("host", subject=name)).token
                for name in names
            }
        asyncio.run(_hold_polls(server.pid, running_server(load_settings()).url, secrets))


async def _hold_polls(pid, url, secrets):
    async def poll(host, token):
        await asyncio.sleep(random.uniform(0, POLL_S / 5))
        reader, writer = await asyncio.open_connection(*urlsplit(url).netloc.split(":"))
        wait_s = random.uniform(0, POLL_S)
        with closing(writer):
            while True:
                head = f"GET /api/v1/daemon/orders?host={host}&wait_s={wait_s} HTTP/1.1\r\nHost: x\r\n"
                writer.write(f"{head}Authorization: Bearer {token}\r\n\r\n".encode())
                assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
                await reader.readexactly(len(b"false"))
                wait_s = POLL_S * random.uniform(0.9, 1)

    idle_mib = pss_mib(pid)
    tasks = [asyncio.create_task(poll(*entry)) for entry in secrets.items()]
    await asyncio.sleep(POLL_S / 2)
    began, cpu = time.monotonic(), cpu_seconds(pid)
    done, _ = await asyncio.wait(tasks, timeout=POLL_S, return_when=asyncio.FIRST_EXCEPTION)
    assert not done, done.pop().exception()
    share = (cpu_seconds(pid) - cpu) / (time.monotonic() - began)
    report(f"server CPU for {len(tasks):,} idle long polls", 100 * share, "% of a core")
    report("  memory for each", 1024 * (pss_mib(pid) - idle_mib) / len(tasks), "KiB")
    report("  the server's threads", len(os.listdir(f"/proc/{pid}/task")))


def fleet():
    """100,000 live processes, and 5,000 traces of 200 kernels each."""
    with service("serve"), closing(Store(database_url(load_settings()))) as store:
        with store.write() as connection:
            for number in range(5000):
                _store_trace(connection, f"w{number % 2500}")
            for host in range(HOSTS):
                owner = Owner(job=str(host // 5), workflow=f"w{host // 5}", user="ann")
                targets.store_targets(
                    connection, Targets(f"n{host}", [Target(pid, owner, True) for pid in range(1, 9)])
                )
        client = running_server(load_settings())
        report(
            "POST /traces among 100,000 processes",
            1000 * median_seconds(lambda: client.post("/traces", Trace, {"workflow": "w7"})),
            "ms",
        )
        report(
            "GET /kernels over 1,000,000 kernel rows",
            1000 * median_seconds(lambda: client.get("/kernels", Kernels), 3),
            "ms",
        )


def _store_trace(connection, workflow):
    key, parts = captures.CaptureKey(captures.new_trace_id(), 0), [captures.NewCapture("timeline")]
    captures.create_trace(
        connection,
        key.trace,
        Owner(workflow=workflow),
        parts,
        TraceOptions(),
        requested_by="x",
        origin="upload",
    )
    captures.set_state(connection, key, "done", gpu_ns=5 * 10**8)
    names = (f"kernel{n}" for n in random.Random(workflow).sample(range(20_000), 200))
    found = [
        Kernel(name=name, short_name=name, total_us=random.uniform(1, 4000), count=9, occupancy=0.5)
        for name in names
    ]
    kernels.store_kernels(connection, key, found)


def main():
    os.environ |= {"OMP_NUM_THREADS": "1", "WARPWATCH_CONFIG": os.devnull}
    for name in ("WARPWATCH_SERVER", "WARPWATCH_DATABASE", "WARPWATCH_SOCKET"):
        os.environ.pop(name, None)
    for part in (latency, startup, polls, fleet):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as home:
                os.environ["WARPWATCH_HOME"] = home
                part()


if __name__ == "__main__":
    main()
