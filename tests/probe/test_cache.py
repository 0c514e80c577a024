import json
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.waiting import wait_for
from warpwatch.core.wire import cache as records
from warpwatch.daemon.local_socket import LocalSocket
from warpwatch.probe import wire

ANYTHING = (
    st.none() | st.integers() | st.floats() | st.text() | st.lists(st.integers(), max_size=2) | st.just("l1")
)


def test_counts_are_summed_and_sent_once(meters):
    meter = meters.table("user", tables=["a", "b"], row_bytes=64)
    meter.count("l1", 8, 2)
    meters.table("user").count("l1", np.int64(1), 1.0)
    meter.time("miss", 0.25, calls=5)
    meter.defaulted(3)
    with pytest.raises(KeyError), meter.stage("lookup"):
        raise KeyError("the job's own")
    report = meters.reports()["user"]
    assert (report.tiers, report.stages["miss"], report.default_rows) == ({"l1": (9, 3)}, (5, 250_000), 3)
    assert (report.tables, report.row_bytes, report.stages["lookup"][0]) == (["a", "b"], 64, 1)
    assert meters.reports() == {} and meter.totals() == {"l1": [9, 3]}


@given(ANYTHING, ANYTHING, ANYTHING)
def test_no_argument_raises_or_spoils_a_message(meters, first, second, third):
    meters._meters.clear()
    meters.table("good").count("l1", 1, 1)
    meter = meters.table(first, tables=second, row_bytes=third, tbe_id=second)
    meter.count(first, second, third)
    meter.count("dram", second, third)
    meter.time(first, second, third)
    meter.defaulted(first)
    with meter.stage(first):
        pass
    assert meters.reports()["good"].tiers["l1"] == (1, 1)


def test_a_gpu_tensor_is_never_read(meters):
    class OnGpu:
        is_cuda = True

        def __float__(self):
            return 1.0

    meter = meters.table("t")
    meter.count("l1", OnGpu(), 1)
    assert meter.ignored == 1 and meters.reports() == {}


def test_many_long_names_are_bounded_and_lose_no_count(meters):
    for number in range(300):
        meter = meters.table("é" * 300 + str(number), tables=["\U0001f600" * 300] * 300)
        meter.count("l1", 1, 0)
        for stage in range(20):
            meter.time(f"stage {stage}", 0.1)
    reports = {}
    while more := meters.reports():
        reports |= more
    assert len(reports) == records.MAX_TABLES
    assert sum(report.tiers["l1"][0] for report in reports.values()) == 300


def test_counts_that_waited_long_for_a_daemon_are_not_filed_under_now(meters, monkeypatch):
    meters.table("t").count("l1", 5, 5)
    now = meters.monotonic()
    monkeypatch.setattr(meters, "monotonic", lambda: now + 3600)
    assert meters.reports() == {}


def test_the_probe_and_the_records_agree(meters):
    assert (meters.TIERS, meters.MAX_STAGES) == (records.TIERS, records.MAX_STAGES)


JOB = """
import json, multiprocessing, sys
from warpwatch.probe import cache
meter = cache.table("t")
meter.count("l1", 1, 0)
child = multiprocessing.get_context("fork").Process(target=meter.count, args=("l1", 0, 10))
child.start()
child.join()
print(json.dumps([name for name in sys.modules if name.split(".")[0] in ("numpy", "msgspec", "torch")]))
"""


def test_a_forked_child_reports_only_its_own_counts(tmp_path):
    messages = []
    daemon = LocalSocket(tmp_path / wire.SOCKET_NAME, {"cache": lambda _, message: messages.append(message)})
    try:
        env = os.environ | {"WARPWATCH_SOCKET": str(tmp_path / wire.SOCKET_NAME)}
        subprocess.run([sys.executable, "-c", JOB], env=env, check=True, capture_output=True)
        wait_for(lambda: len(messages) >= 2)
    finally:
        daemon.close()
    assert sorted(message["tables"][0]["tiers"]["l1"] for message in messages) == [[0, 10], [1, 0]]


def test_without_a_daemon_a_job_notices_nothing():
    job = subprocess.run([sys.executable, "-c", JOB], capture_output=True, text=True)
    assert (job.returncode, job.stderr, json.loads(job.stdout)) == (0, "", [])
