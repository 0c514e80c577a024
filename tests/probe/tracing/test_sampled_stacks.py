"""A trace says where in its own code a job is, and where its DataLoader's workers are."""

import gzip
import io
import json
import sys
from collections import Counter

import pytest

from tests.support.tracing import RUN, Job
from warpwatch.core.wire.tracing import TraceOptions
from warpwatch.daemon.tracing.failure import CaptureFailed
from warpwatch.daemon.tracing.stacks import capture_stacks

MINE = """
import time, torch

def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end: pass

def tokenize(): spin(0.003)

def multiply(): torch.ones(8, 8) @ torch.ones(8, 8)

def decode_image(): time.sleep(0.05)

class Images:
    def __len__(self): return 10**6
    def __getitem__(self, index): return decode_image() or index
"""


@pytest.fixture
def job(bench, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    with Job(*RUN, "--") as started:
        started.run(f"sys.path.append({str(tmp_path)!r}); import mine")
        yield started


def seconds_in(trace, wanted=lambda event: True):
    totals = Counter()
    for event in trace["traceEvents"]:
        if event.get("cat") == "python_function" and wanted(event):
            assert event["args"]["sampled"] and event["dur"] > 0
            totals[event["name"].rpartition(": ")[2]] += event["dur"] / 1e6
    return totals


def test_short_python_code_is_not_blamed_on_the_operator_after_it(bench, job, tmp_path):
    job.run("select.select = lambda *given, ask=select.select: ask(*given[:3], 0)")
    job.run("def step(): mine.tokenize(), mine.multiply()")
    _, trace = bench.trace(job.pid, duration_ms=1000)
    seconds = seconds_in(trace, lambda event: event["tid"] == job.pid)
    assert seconds["main"] == pytest.approx(seconds["<module>"], rel=0.01)
    assert seconds["main"] > seconds["tokenize"] > seconds["multiply"]

    # The samples are on the clock and the thread of the operators.
    events = trace["traceEvents"]
    (main,) = [e for e in events if e["name"].endswith(": main")]
    products = [e for e in events if e["name"] == "aten::mm"]
    assert {(e["pid"], e["tid"]) for e in products} == {(main["pid"], main["tid"])}
    assert main["ts"] < products[len(products) // 2]["ts"] < main["ts"] + main["dur"]
    assert any(e["name"] == f"{tmp_path}/mine.py(8): tokenize" for e in events)
    assert job.run("result = sys.getswitchinterval()") == sys.getswitchinterval()


def test_a_waiting_job_has_its_workers_sampled_with_or_without_the_probe(bench, job, tmp_path):
    job.run("batches = iter(torch.utils.data.DataLoader(mine.Images(), num_workers=3)); next(batches)")
    assert not seconds_in(bench.trace(job.pid, duration_ms=200)[1], lambda event: event["pid"] != job.pid)

    job.run("def step(): [next(batches) for _ in range(20)]")
    notes, probed = bench.trace(job.pid, duration_ms=500)
    try:
        capture_stacks(job.pid, TraceOptions(), tmp_path, file := io.BytesIO())
    except CaptureFailed as error:
        assert "CAP_SYS_PTRACE" in error.reason and "CAP_SYS_PTRACE" in notes
        pytest.skip("py-spy may not read other processes here")
    for trace in (probed, json.loads(gzip.decompress(file.getvalue()))):
        workers = seconds_in(trace, lambda event: event["pid"] != job.pid)
        assert workers["decode_image"] > workers["_worker_loop"] / 2 and "main" not in workers, notes
        assert seconds_in(trace, lambda event: event["pid"] == job.pid)[
            "_MultiProcessingDataLoaderIter._get_data"
        ]
