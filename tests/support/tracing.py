"""Real torch jobs, and both ends of a trace without the rest of the daemon."""

import gzip
import io
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from tests.support.waiting import wait_for
from warpwatch.core.records import Owner
from warpwatch.core.wire.tracing import Claim, Order, Outcome, Target, Targets, Trace, TraceOptions
from warpwatch.daemon.local_socket import LocalSocket
from warpwatch.daemon.tracing.counters import CounterTracks
from warpwatch.daemon.tracing.probes import Probes
from warpwatch.daemon.tracing.stacks import LoaderWorkers
from warpwatch.daemon.tracing.timeline import capture_timeline

JOB = Path(__file__).with_name("torch_job.py")
RUN = [sys.executable, "-m", "warpwatch.cli", "run"]
# Makes a job on a CPU build of torch look as if it used two GPUs.
FAKE_CUDA = """
import types, warnings
warnings.simplefilter("ignore")
torch.version.cuda, torch.cuda.is_initialized, torch.cuda.device_count = "12.4", lambda: True, lambda: 2
torch.cuda.get_device_properties = lambda ordinal: types.SimpleNamespace(uuid=["bbbb", "aaaa"][ordinal])
"""


class Job(subprocess.Popen):
    """tests/support/torch_job.py, after whatever starts it."""

    def __init__(self, *prefix, python=sys.executable, env=None, **options):
        environment = os.environ | {"OMP_NUM_THREADS": "1"} | (env or {})
        command = [*map(str, prefix), python, JOB]
        super().__init__(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment, **options
        )

    def begin(self, code):
        print(json.dumps(code), file=self.stdin, flush=True)

    def result(self):
        return json.loads(self.stdout.readline())

    def run(self, code="pass"):
        self.begin(code)
        return self.result()

    def __exit__(self, *error):
        self.kill()
        return super().__exit__(*error)


class PlayedMonitor:
    """Gives a trace these series of counters, and notes the GPUs that it was told to leave alone."""

    def __init__(self, series):
        self.series, self.left_alone = series, []

    def fast_samples(self, gpus, interval_s):
        return nullcontext(self.series)

    def without_sampling(self, gpus):
        self.left_alone += gpus
        return nullcontext()


class Bench:
    """The daemon's socket and capture code."""

    def __init__(self, path):
        self.path, self.probes = path, Probes(threading.Event(), path.parent)
        self._socket = LocalSocket(path, {"hello": self.probes.on_hello, "capture": self.probes.on_capture})
        self._threads = ThreadPoolExecutor()

    def trace(self, pid, series=None, **options):
        """The daemon's notes as one text, and the parsed file."""
        assert self.probes.wait_for(pid, 60)
        with self.probes.call(pid) as connection, io.BytesIO() as file:
            counters = CounterTracks(PlayedMonitor(series), list(series or ()), None, set())
            workers = LoaderWorkers(pid, self.path.parent)
            outcome = capture_timeline(connection, TraceOptions(**options), 0, counters, workers, file)
            return " ".join(outcome.notes), json.loads(gzip.decompress(file.getvalue()))

    def begin_trace(self, pid, **options):
        return self._threads.submit(self.trace, pid, duration_ms=10_000, **options)

    def close(self):
        self._socket.close()
        self._threads.shutdown()


def names(trace):
    return [event["name"] for event in trace["traceEvents"]]


def target(pid, workflow="train", job="7", user="ann", *, rank=None, probe=True, gpus=1, parent=1, **owner):
    return Target(pid, Owner(workflow=workflow, job=job, user=user, **owner), probe, parent, rank, gpus)


class PlayedDaemon:
    """Makes a daemon's calls, one by one."""

    def __init__(self, client, host, *targets):
        self.client, self.host = client, host
        client.post("/daemon/targets", bool, Targets(host, list(targets)))

    def poll(self, wait_s=50):
        return self.client.get("/daemon/orders", bool, {"host": self.host, "wait_s": wait_s})

    def claim(self, *working):
        return self.client.post(
            "/daemon/claims", list[Order], Claim(self.host, [(o.trace, o.number) for o in working])
        )

    def deliver(self, order, path=None, **outcome):
        place = f"/daemon/captures/{order.trace}/{order.number}"
        self.client.post(f"{place}/outcome", bool, Outcome(**outcome))
        if path:
            self.client.request("PUT", f"{place}/file", content=path.read_bytes())


def ended(client, trace_id):
    return wait_for(
        lambda: (trace := client.get(f"/traces/{trace_id}", Trace, {"wait_s": 5})).ended and trace
    )


def upload(client, path, **params):
    response = client.request("POST", "/traces/upload", params=params, content=path.read_bytes())
    return ended(client, response.json()["id"])
