import socket
import time
from contextlib import ExitStack, closing

import pytest
import urllib3

from tests.support.prometheus import lint, needs_prometheus, parse
from tests.support.waiting import wait_for
from warpwatch.core.errors import Unavailable
from warpwatch.core.records import Gpu, GpuSample, Owner, Reading
from warpwatch.core.settings import Settings
from warpwatch.core.wire.batch import Charge
from warpwatch.daemon import exporter
from warpwatch.daemon.sampler import Share, Tick


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def fetch(port, path="/metrics"):
    return urllib3.request("GET", f"http://127.0.0.1:{port}{path}", retries=False, timeout=30)


def tick(owners=(), age_s=0):
    sample = GpuSample(gpu=Gpu(uuid="GPU-0", index=0), source="nvml", reading=Reading(gpu_util=0.0))
    shares = [Share(Charge("GPU-0", owner), 1 / len(owners), 1, ()) for owner in owners]
    return Tick(0, round((time.time() - age_s) * 1e6), [sample], {}, shares)


@pytest.fixture
def export():
    with ExitStack() as stack:

        def begin(latest):
            settings = Settings(metrics_port=free_port())
            stack.enter_context(closing(exporter.Exporter(settings, latest)))
            return settings.metrics_port

        yield begin


@needs_prometheus
def test_a_daemon_serves_its_gpus_on_loopback(nvml, server, start, gpu_job):
    job, port = gpu_job(WARPWATCH_WORKFLOW="train"), free_port()
    nvml[0].set(pids=[job.pid], gpu_util=0.9, sm_active=0.5, sm_occupancy=0.05)
    daemon = start("daemon", "--metrics-port", port, "--interval", "0.2s")
    daemon.wait_for_line("sampling 1 GPU")

    def named():
        page = parse(fetch(port).data)
        holders = [labels["workflow"] for labels, _ in page.get("gpu_held_ratio", [])]
        return holders == ["train"] and page["gpu_sm_efficiency_ratio"]

    [(_, efficiency)] = wait_for(named, step=0.2)
    assert efficiency == pytest.approx(0.5)
    lint(fetch(port).data)
    assert fetch(port, "/").status == 404
    with open("/proc/net/tcp") as sockets:
        assert f"0100007F:{port:04X} 00000000:0000" in sockets.read()
    daemon.stop()


def test_zero_is_served_and_unknown_is_not(export):
    page = parse(fetch(export(tick)).data)
    assert page["gpu_utilization_ratio"] == [({"gpu": "GPU-0"}, 0)]
    assert page["gpu_sm_efficiency_ratio"] == []


def test_a_stalled_sampler_leaves_a_gap(export):
    assert list(parse(fetch(export(lambda: tick(age_s=60))).data)) == ["sample_timestamp_seconds"]


def test_jobs_add_no_series_and_workflows_only_up_to_a_limit(export):
    def holders(owners):
        return parse(fetch(export(lambda: tick(owners))).data)["gpu_held_ratio"]

    [(_, share)] = holders([Owner(workflow="sweep", job=str(n)) for n in range(1000)])
    assert share == pytest.approx(1)
    assert len(holders([Owner(workflow=str(n)) for n in range(1000)])) == exporter.MOST_HOLDERS


def test_a_client_that_never_finishes_does_not_keep_others_out(export, monkeypatch):
    monkeypatch.setattr(exporter, "REQUEST_TIMEOUT_S", 1.0)
    port = export(tick)
    with socket.create_connection(("127.0.0.1", port)) as stuck:
        stuck.send(b"GET /metr")
        assert fetch(port).status == 200


def test_a_taken_port_is_explained(export):
    with pytest.raises(Unavailable, match="--metrics-port"):
        exporter.Exporter(Settings(metrics_port=export(tick)), tick)
