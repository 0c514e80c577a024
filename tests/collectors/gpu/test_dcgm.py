import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from tests.support.waiting import wait_for
from warpwatch.collectors.gpu import dcgm


class Exporter(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.server.awake.wait()
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.page.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def exporter(nvml):
    nvml[0].set(gpm=False, capability=(8, 0), gpu_util=1)
    with ThreadingHTTPServer(("127.0.0.1", 0), Exporter) as server:
        server.page, server.status, server.paths, server.awake = "", 200, [], threading.Event()
        server.url = f"127.0.0.1:{server.server_port}"
        server.awake.set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.awake.set()
        server.shutdown()


def page(uuid, labels="", **fields):
    return "".join(
        f'# TYPE DCGM_FI_{name} gauge\nDCGM_FI_{name}{{gpu="0",UUID="{uuid}",modelName="A100"{labels}}} {value}\n'
        for name, value in fields.items()
    )


def test_auto_reads_a_configured_exporter_and_never_takes_its_counters(nvml, exporter, pm, gpu_monitor):
    fields = {"PROF_SM_ACTIVE": 0.8, "PROF_SM_OCCUPANCY": 0.1, "PROF_PCIE_TX_BYTES": 3 * 2**20}
    exporter.page = page(nvml[0].uuid, ',pod="a"', **fields) + page(nvml[0].uuid, ',pod="b"', **fields)
    monitor = gpu_monitor(dcgm_url=exporter.url)
    sample = wait_for(lambda: not (s := monitor.sample()[0]).cause and s)
    reading = sample.reading
    assert (sample.source, reading.sm_active, reading.sm_occupancy, reading.pcie_tx_mib_s) == (
        "dcgm",
        0.8,
        0.1,
        3,
    )
    exporter.status = 503
    assert (monitor.tick()[0].cause, monitor.tick()[0].reading.sm_active) == ("gpu_error", None)
    assert "HTTP 503" in monitor.state("counters").detail
    with monitor.fast_samples([nvml[0].uuid], 0.001):
        assert pm.events(nvml[0].uuid) == []
    exporter.status = 200
    wait_for(lambda: monitor.sample()[0].source == "dcgm")
    assert set(exporter.paths) == {"/metrics"}


def test_gpm_comes_first_unless_the_exporter_is_chosen(nvml, exporter, gpu_monitor):
    nvml[0].set(gpm=True, sm_active=0.3)
    exporter.page = page(nvml[0].uuid, PROF_SM_ACTIVE=0.8, PROF_SM_OCCUPANCY=0.1)
    assert (gpu_monitor(dcgm_url=exporter.url).tick()[0].source, exporter.paths) == ("gpm", [])
    assert gpu_monitor(dcgm_url=exporter.url, source="dcgm").tick()[0].reading.sm_active == 0.8


def test_there_is_no_default_exporter(gpu_monitor):
    assert "set dcgm_url" in gpu_monitor(source="dcgm").state("counters").detail


def test_mig_instances_are_matched_by_id(nvml, exporter, gpu_monitor):
    nvml[0].partition(28, 28)
    for instance, active in ((2, 0.6), (1, 0.2)):
        fields = {"PROF_SM_ACTIVE": active, "PROF_SM_OCCUPANCY": 0.1, "PROF_GR_ENGINE_ACTIVE": 0.7}
        fields["DEV_GPU_UTIL"] = 0  # as exporter 3.3.0 gives for every instance
        exporter.page += page(nvml[0].uuid, f',GPU_I_ID="{instance}"', **fields)
    readings = [sample.reading for sample in gpu_monitor(dcgm_url=exporter.url).tick()]
    assert [(r.sm_active, r.gpu_util) for r in readings] == [(0.2, 0.7), (0.6, 0.7), (None, None)]


def test_mig_instances_of_different_sizes_are_suspect(nvml, exporter, gpu_monitor):
    """Both are full. DCGM scales the 3g by the 1g's size."""
    nvml[0].partition(42, 14)
    for instance, read in ((1, 0.333), (2, 1)):
        fields = {"PROF_SM_ACTIVE": read, "PROF_SM_OCCUPANCY": read / 8, "PROF_GR_ENGINE_ACTIVE": read}
        exporter.page += page(nvml[0].uuid, f',GPU_I_ID="{instance}"', **fields)
    monitor = gpu_monitor(dcgm_url=exporter.url)
    got = [(s.cause, s.reading.sm_active, s.reading.gpu_util) for s in monitor.tick()[:2]]
    assert got == [("suspect", None, None)] * 2
    assert "different sizes" in monitor.state("counters").detail


def test_the_stock_counters_keep_tensor_and_dram(nvml, exporter, gpu_monitor):
    stock = {"DEV_GPU_UTIL": 100, "PROF_GR_ENGINE_ACTIVE": 0.99, "DEV_POWER_USAGE": 1}
    exporter.page = page(nvml[0].uuid, **stock, PROF_PIPE_TENSOR_ACTIVE=0.45, PROF_DRAM_ACTIVE=0.3)
    monitor = gpu_monitor(dcgm_url=exporter.url)
    [sample] = monitor.tick()
    reading = sample.reading
    assert (sample.source, sample.cause, reading.sm_active) == ("dcgm", "unsupported", None)
    assert (reading.tensor_active, reading.dram_active, reading.power_w) == (0.45, 0.3, 70)
    health = monitor.state("counters")
    assert health.state == "warning" and "add DCGM_FI_PROF_SM_ACTIVE" in health.detail


def test_the_names_of_dcgm_4_6_are_read(nvml, exporter, gpu_monitor):
    new = {"PROF_SM_UTIL_RATIO": 0.8, "PROF_SM_OCCUPANCY_RATIO": 0.1, "PROF_TENSOR_UTIL_RATIO": 0.4}
    exporter.page = page(nvml[0].uuid, **new, PROF_DRAM_ACTIVE=0.3)
    [sample] = gpu_monitor(dcgm_url=exporter.url).tick()
    r = sample.reading
    assert (sample.cause, r.sm_active, r.sm_occupancy, r.tensor_active, r.dram_active) == (
        "",
        0.8,
        0.1,
        0.4,
        0.3,
    )


@pytest.mark.parametrize(
    ("fields", "cause", "told"),
    [
        ({"PROF_SM_ACTIVE": 0.5, "PROF_SM_OCCUPANCY": 140737488355328}, "suspect", "1 of sm_occupancy"),
        ({"PROF_SM_ACTIVE": "NaN", "PROF_SM_OCCUPANCY": 0.1}, "suspect", "1 of sm_active"),
        ({"PROF_SM_ACTIVE": 0, "PROF_SM_OCCUPANCY": 0, "DEV_GPU_UTIL": 100}, "suspect", "source dcgm"),
        ({"DEV_GPU_UTIL": 100, "PROF_SM_ACTIVE": "N/A"}, "unsupported", "counters file"),
        ({"DEV_GPU_UTIL": 100, "PROF_GR_ENGINE_ACTIVE": 0, "PROF_DRAM_ACTIVE": 0}, "suspect", "read 0"),
        ({}, "unsupported", "does not list this GPU"),
    ],
)
def test_what_the_exporter_cannot_know_stays_unknown(nvml, exporter, gpu_monitor, fields, cause, told):
    exporter.page = page(nvml[0].uuid, **fields)
    monitor = gpu_monitor(dcgm_url=exporter.url)
    [sample] = monitor.first
    assert (sample.cause, sample.reading.sm_active, sample.reading.sm_occupancy) == (cause, None, None)
    assert told in str(monitor.health())


def test_frozen_hung_and_huge_pages_are_gaps(nvml, exporter, gpu_monitor, monkeypatch):
    monkeypatch.setattr(dcgm, "STALE_S", 0.05)
    exporter.page = page(nvml[0].uuid, PROF_SM_ACTIVE=0.8, PROF_SM_OCCUPANCY=0.1)
    monitor = gpu_monitor(dcgm_url=f"http://{exporter.url}/metrics")
    assert [monitor.first[0].cause, monitor.tick()[0].cause] == ["", "suspect"]
    monkeypatch.setattr(dcgm, "LARGEST_PAGE", 10)
    assert monitor.tick()[0].cause == "gpu_error"
    exporter.awake.clear()
    [sample] = monitor.tick()
    assert (sample.cause, sample.reading.sm_active, sample.reading.gpu_util) == ("gpu_error", None, 1)


@given(st.text() | st.just('",UUID="GPU-other"} 9\nDCGM_FI_X{'), st.floats(0, 1))
def test_no_pod_name_changes_what_is_read(pod, value):
    registry = CollectorRegistry()
    Gauge("DCGM_FI_PROF_SM_ACTIVE", "", ["UUID", "pod"], registry=registry).labels("GPU-a", pod).set(value)
    assert dcgm.parse(generate_latest(registry).decode()) == {
        ("GPU-a", ""): {"DCGM_FI_PROF_SM_ACTIVE": value}
    }
