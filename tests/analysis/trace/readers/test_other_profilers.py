import gzip
import json
import sqlite3
from contextlib import closing

import pytest

from tests.support.traces import nsight_export
from warpwatch.analysis.trace import analyze
from warpwatch.core.errors import BadInput, TooLarge


def changed(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return path


def test_an_nsight_export_joins_launches_within_each_process(tmp_path):
    report = analyze(nsight_export(tmp_path / "a?b#c.sqlite"))
    assert [(gpu.name, gpu.busy_us, gpu.host_late_us, gpu.occupancy) for gpu in report.devices] == [
        ("Simulated A100", 10_000, 0, 1),
        ("Simulated A100", 10_000, 27_000, 1),
    ]
    assert [(f.pattern, f.device, f.blame) for f in report.findings] == [("cpu_bound", 1, "decode")]
    assert (report.devices[0].top_kernels[0].operator, report.devices[0].operators[0].tflop_s) == (
        "aten::mm",
        2,
    )


@pytest.mark.parametrize(
    "table", ["NVTX_EVENTS", "TARGET_INFO_GPU", "StringIds", "CUPTI_ACTIVITY_KIND_RUNTIME"]
)
def test_any_table_may_be_absent(tmp_path, table):
    report = analyze(changed(nsight_export(tmp_path / "a.sqlite"), f"DROP TABLE {table}"))
    assert [gpu.busy_us for gpu in report.devices] == [10_000, 10_000]


def test_whole_graphs_and_copies(tmp_path):
    script = """
        DROP TABLE CUPTI_ACTIVITY_KIND_KERNEL;
        CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE AS SELECT 0 start, 6000000 end, 0 deviceId, 4 graphId;
        CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY AS
            SELECT 6000000 start, 9000000 end, 0 deviceId, 9000000 bytes, 1 copyKind, 0 srcKind, 2 dstKind;
    """
    report = analyze(changed(nsight_export(tmp_path / "a.sqlite"), script))
    [finding] = report.findings
    assert "HtoD (Pageable -> Device)" in finding.evidence and "--cuda-graph-trace=node" in report.notes[-1]


def test_processes_that_each_see_one_gpu_are_kept_apart(tmp_path):
    script = """
        UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET deviceId = 0;
        CREATE TABLE TARGET_INFO_CUDA_DEVICE (gpuId, cudaId, pid);
        INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES (0, 0, 50), (1, 0, 51);
    """
    assert [
        gpu.kernel_count for gpu in analyze(changed(nsight_export(tmp_path / "a.sqlite"), script)).devices
    ] == [10, 10]


def test_damaged_foreign_and_oversized_databases_are_refused(tmp_path):
    whole = nsight_export(tmp_path / "a.sqlite", kernels=500)
    (tmp_path / "cut").write_bytes(whole.read_bytes()[:30_000])
    with pytest.raises(BadInput, match="damaged or incomplete"):
        analyze(tmp_path / "cut")
    with pytest.raises(BadInput, match="some other kind"):
        analyze(changed(tmp_path / "other.db", "CREATE TABLE people (name)"))
    with pytest.raises(TooLarge):
        analyze(whole, max_bytes=100_000)


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [
        ("a.nsys-rep", b"NVIDIA Tegra Profiler Report 1", "nsys export --type sqlite"),
        ("a.xplane.pb", b"\n\xa1\x08\x08\x01\x12\x0d/device:GPU:0", ".trace.json.gz"),
    ],
)
def test_a_closed_format_says_how_to_convert_it(tmp_path, name, content, remedy):
    (tmp_path / name).write_bytes(content)
    for path in (tmp_path / name, tmp_path):
        with pytest.raises(BadInput) as refusal:
            analyze(path)
        assert remedy in refusal.value.remedy


def test_a_jax_trace_counts_only_its_streams(tmp_path):
    def named(kind, name, pid, tid=None):
        return {"ph": "M", "name": f"{kind}_name", "pid": pid, "tid": tid, "args": {"name": name}}

    def event(name, pid, tid, ts, dur, **args):
        return {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}

    events = [
        named("process", "/device:GPU:3", 1),
        named("process", "/host:CPU", 701),
        named("thread", "XLA Ops", 1, 5),
    ]
    for step in range(3):
        at, link = step * 10_000, {"correlation_id": str(step)}
        events += [
            event("train", 701, 9, at, 10_000, step_num=str(step)),
            event("$feed.py:12 read_batch", 701, 9, at, 5900),
            event("cuLaunchKernel", 701, 9, at + 5990, 10, **link),
            event("gemm_fusion_dot", 1, 1, at + 6000, 4000, kernel_details="regs:32 grid:9,1,1", **link),
            event("dot", 1, 5, at + 6000, 4000),
        ]
    text = json.dumps({"traceEvents": [*events, named("thread", "Stream #13(Compute)", 1, 1), {}]})
    for name in ("host.trace.json.gz", "perfetto_trace.json.gz"):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()))
    report = analyze(tmp_path)
    [gpu], [finding] = report.devices, report.findings
    assert (gpu.device, gpu.kernel_count, gpu.busy_us, report.traces[0].step_us) == (3, 3, 12_000, 10_000)
    assert (finding.pattern, finding.source) == ("cpu_bound", "feed.py(12): read_batch")
