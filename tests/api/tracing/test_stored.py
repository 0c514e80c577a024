"""Uploaded traces: their analysis, their limits, and the ranking of their kernels."""

import gzip
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest
import sqlalchemy as sa
from alembic import command, config

from tests.support.batches import batch, send, use
from tests.support.traces import TraceBuilder, nsight_export, training
from tests.support.tracing import PlayedDaemon, ended, target, upload
from warpwatch.analysis.compressed import ExpandedFile
from warpwatch.analysis.trace import analyze, timeline
from warpwatch.api.store import migrations
from warpwatch.api.store.db.database import database_url
from warpwatch.api.store.db.engines import open_engine
from warpwatch.api.store.traces.captures import CaptureKey
from warpwatch.api.store.traces.combined import read_combined
from warpwatch.api.tracing import files
from warpwatch.core.errors import BadInput, Conflict, Forbidden, NotFound, TooLarge
from warpwatch.core.rules import Rename, Rules
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.access import NewToken, TokenRequest
from warpwatch.core.wire.tracing import Kernels, Trace, Traces


def write_kernels(path, window_us, **lengths_us):
    trace = TraceBuilder()
    for name, length in lengths_us.items():
        trace.run(name, length)
    trace.captured(0, window_us)
    trace.write(path)
    return path


def test_upload_show_download_and_delete(server, warpwatch, tmp_path):
    training(loader_us=8000).write(plain := tmp_path / "plain.json")
    (packed := tmp_path / "my trace.json.gz").write_bytes(gzip.compress(plain.read_bytes()))
    trace = msgspec.json.decode(
        warpwatch("traces", "upload", packed, "--workflow", "w", "--json").stdout, type=Trace
    )
    assert trace.report.findings == analyze(plain).findings and trace.report.traces[0].file == packed.name
    assert timeline.query(files.index_path(load_settings(), CaptureKey(trace.id, 0))).lanes
    assert "CPU-bound" in warpwatch("traces", "show", trace.id).stdout
    assert warpwatch("traces").stdout.splitlines()[1].split()[-2:] == ["done", "cpu_bound"]
    saved = warpwatch("traces", "download", trace.id, "-o", tmp_path / "out").stdout.strip()
    assert saved.endswith(f"{trace.id}-0.json.gz") and (tmp_path / saved).read_bytes() == packed.read_bytes()
    warpwatch("traces", "delete", trace.id)
    assert not list(load_settings().trace_path.iterdir())
    with pytest.raises(NotFound):
        server.get(f"/traces/{trace.id}", Trace)


def test_bad_uploads(server, tmp_path, monkeypatch):
    (file := tmp_path / "notes.txt").write_text("not a trace")
    failed = upload(server, file, name="notes.txt")
    assert failed.state == "failed" and "notes.txt" in failed.reason and failed.remedy
    with pytest.raises(BadInput, match="is empty"):
        server.request("POST", "/traces/upload")
    user = server.with_token(server.post("/tokens", NewToken, TokenRequest("user", subject="ann")).token)
    with pytest.raises(Forbidden, match="never run"):
        upload(user, file, workflow="somebody-elses")
    monkeypatch.setattr(files, "MAX_TRACE_BYTES", 5)
    for content in (b"123456", iter([b"123", b"456"])):
        with pytest.raises(TooLarge):
            server.request("POST", "/traces/upload", content=content)
    assert server.get("/traces", Traces).total == len(list(load_settings().trace_path.iterdir())) == 1


def test_an_uploads_workflow_is_corrected_by_whoever_may_name_it(server, database, warpwatch, tmp_path):
    send(server, batch(use("w", 600, at=int(time.time()) // 3600 * 3600 - 86400, user="ann")))
    ann, bob, viewer = (
        server.with_token(server.post("/tokens", NewToken, TokenRequest(role, subject=name)).token)
        for role, name in (("user", "ann"), ("user", "bob"), ("viewer", ""))
    )
    trace = upload(ann, write_kernels(tmp_path / "a.json", 10_000, gemm=8000), name="a b.json")
    assert trace.file_name == server.get("/traces", Traces).rows[0].file_name == "a b.json"
    assert "a b.json" in warpwatch("traces").stdout
    assert "for want of a workflow: 1 trace." in warpwatch("kernels").stdout
    for client, workflow in ((ann, "somebody-elses"), (bob, None)):
        with pytest.raises(Forbidden):
            client.call("PATCH", f"/traces/{trace.id}", Trace, body={"workflow": workflow})

    assert ann.call("PATCH", f"/traces/{trace.id}", Trace, body={"workflow": " w "}).workflow == "w"
    assert server.get("/traces", Traces, {"workflow": "w"}).total == 1
    upload(server, tmp_path / "a.json", workflow="w")
    rankings = [client.get("/kernels", Kernels) for client in (server, ann, bob, viewer)]
    assert [(k.rows[0].estimated_gpu_hours, k.traces_without_workflow) for k in rankings] == [(8, 0)] * 4
    newest = server.get("/traces", Traces).rows[0].id
    assert [ranking.rows[0].trace for ranking in rankings] == [newest, trace.id, None, None]
    assert "no workflow" in warpwatch("traces", "edit", trace.id, "--workflow", "").stdout
    assert ann.get("/kernels", Kernels).traces_without_workflow == 1


def test_a_recorded_trace_keeps_its_workflow_and_answers_to_its_jobs_id_and_alias(server):
    PlayedDaemon(server, "node1", target(10, job="41", alias="40_1"), target(11, job="4"))
    task, other = (server.post("/traces", Trace, {"job": job}).id for job in ("41", "4"))
    for job, found in {"41": [task], "40_1": [task], "40": [task], "4": [other], "1": []}.items():
        assert [row.id for row in server.get("/traces", Traces, {"job": job}).rows] == found
    with pytest.raises(Conflict, match="not an upload"):
        server.call("PATCH", f"/traces/{task}", Trace, body={"workflow": "other"})


def test_a_workflow_that_no_daemon_has_seen_is_not_told_to_use_the_probe(server):
    send(server, msgspec.structs.replace(batch(use("w", job="7")), origin="replayed", mark=None))
    with pytest.raises(NotFound, match=r"only from imported or replayed counters.*with a daemon"):
        server.post("/traces", Trace, {"workflow": "w"})


def test_traces_and_kernels_that_the_first_release_stored(database, request):
    (settings := load_settings()).make_home()
    engine, now_ms = open_engine(sa.make_url(database_url(settings))), int(time.time() - 60) * 1000
    report = json.dumps({"traces": [{"file": "old.json"}]})
    with engine.begin() as connection:
        alembic = config.Config(attributes={"connection": connection})
        alembic.set_main_option("script_location", migrations.__path__[0])
        command.upgrade(alembic, "0003")
        for values in (
            f"traces VALUES ('a', 'admin', 'upload', '', '', 'w', '', '{{}}', {now_ms}, {now_ms})",
            f"traces VALUES ('b', 'admin', 'request', 'c', '40_1', 'w', 'ann', '{{}}', {now_ms}, {now_ms})",
            "captures (trace, number, kind, state, gpu_ns, report)"
            f" VALUES ('a', 0, 'timeline', 'done', 8000, '{report}')",
            "captures (trace, number, kind, state) VALUES ('b', 0, 'timeline', 'failed')",
            "trace_kernels VALUES ('a', 0, 1, 2000, 4, 1000, 2000, 0, 0, 0, 0), ('a', 0, 2, 6000, 1, 0, 0, 0, 0, 0, 0)",
            "kernel_names VALUES ('small', 'small', 1, 0), ('large', 'large', 2, 0)",
            "labelsets VALUES (1, 'c', 'w', 'ann', '', '', '', '', '', 'live', 'w', '', 64, 0)",
            "jobs (labels, job, first_seen, last_seen, name, alias, scheduler) VALUES (1, 1, 0, 0, '41', '40_1', '')",
        ):
            connection.exec_driver_sql(f"INSERT INTO {values}")
    engine.dispose()
    server = request.getfixturevalue("server")
    assert [
        (k.name, k.workflows[0].share, k.mean_us, k.occupancy) for k in server.get("/kernels", Kernels).rows
    ] == [
        ("large", 0.75, 6, None),
        ("small", 0.25, pytest.approx(0.5), 0.5),
    ]
    assert [row.file_name for row in server.get("/traces", Traces).rows] == ["old.json", None]
    assert [row.id for row in server.get("/traces", Traces, {"job": "41"}).rows] == ["b"]


def test_the_analysis_runs_confined(tmp_path):
    code = "import sys; from warpwatch.api.tracing import child; child._confine(sys.argv[1])\n"
    code += "print(open('/proc/self/status').read(), open('/proc/self/limits').read())"
    words = " ".join(subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split())
    assert f"Uid: {os.getuid() or 65534} " in words and "NoNewPrivs: 1" in words
    assert (
        f"Max address space {4 << 30} " in words
        and "Max cpu time 300 " in words
        and "Max processes 0 " in words
    )


@pytest.mark.skipif(os.geteuid(), reason="needs root, to have capabilities")
def test_the_analysis_gives_up_a_services_capabilities(tmp_path):
    code = "import sys; from warpwatch.api.tracing import child; child._confine(sys.argv[1])\n"
    service = ["setpriv", "--reuid=4001", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    status = subprocess.check_output(
        [*service, sys.executable, "-c", code + "print(open('/proc/self/status').read())", tmp_path]
    )
    assert all(b"Cap%b:\t%016d" % (kind, 0) in status for kind in (b"Prm", b"Eff", b"Amb"))


def test_old_traces_make_room(server, store, tmp_path):
    document = training().document() | {"padding": " " * 400_000}
    (file := tmp_path / "trace.json").write_text(json.dumps(document))
    ids = [upload(server, file).id for _ in range(3)]
    files.sweep(store, load_settings(traces_mib=1))
    assert [row.id for row in server.get("/traces", Traces).rows] == [ids[2], ids[1]]
    assert len(list(load_settings().trace_path.iterdir())) == 2
    files.sweep(store, load_settings(keep_traces="1ms"))
    assert server.get("/traces", Traces).total == len(list(load_settings().trace_path.iterdir())) == 0


def test_kernels_are_weighted_by_their_workflows_gpu_hours(server, database, warpwatch, tmp_path):
    at = int(time.time()) // 3600 * 3600 - 86400
    hours = {"big": 10, "small": 2, "untraced": 8}
    send(server, batch(*(use(name, 60 * held, at=at, gpu=name, user=name) for name, held in hours.items())))
    upload(server, write_kernels(tmp_path / "a.json", 100_000, gemm=20_000, softmax=10_000), workflow="big")
    upload(server, write_kernels(tmp_path / "b.json", 10_000, softmax=9_000), workflow="small")
    upload(server, write_kernels(tmp_path / "c.json", 10_000, gather=5_000), workflow="elsewhere")

    ranking = server.get("/kernels", Kernels)
    assert [(row.name, row.estimated_gpu_hours) for row in ranking.rows] == [
        ("softmax", pytest.approx(0.1 * 10 + 0.9 * 2)),
        ("gemm", pytest.approx(0.2 * 10)),
        ("gather", None),
    ]
    assert (ranking.gpu_hours, ranking.coverage, ranking.traces) == (20, 0.6, 3)
    softmax = ranking.rows[0]
    assert [(u.workflow, u.share) for u in softmax.workflows] == [("small", 0.9), ("big", 0.1)]
    assert softmax.occupancy == pytest.approx(1) and softmax.measured_sm_efficiency is None
    assert softmax.mean_us == pytest.approx(2.8 / (1.0 / 10_000 + 1.8 / 9_000))
    assert [row.name for row in server.get("/kernels", Kernels, {"user": "big"}).rows] == ["gemm", "softmax"]
    lines = warpwatch("kernels").stdout.splitlines()
    assert "60% of 20.0 GPU hours" in lines[0] and lines[3].split()[:3] == ["softmax", "2.80", "14.0%"]

    server.call("PUT", "/rules", Rules, body=Rules([Rename("elsewhere", "untraced")]))
    assert server.get("/kernels", Kernels, {"limit": 1}).rows[0].estimated_gpu_hours == pytest.approx(0.5 * 8)


def test_a_long_or_cold_trace_does_not_drown_a_workflows_others(server, database, tmp_path):
    send(server, batch(use("w", 600, at=int(time.time()) // 3600 * 3600 - 86400)))
    cold = TraceBuilder()
    for pause in (0, 5_000_000):
        cold.host("cuLibraryLoadData", pause, "cuda_runtime")
        cold.run("init", 1000)

    def hours():
        return {row.name: row.estimated_gpu_hours for row in server.get("/kernels", Kernels).rows}

    assert upload(server, cold.write(tmp_path / "cold.json"), workflow="w").verdict == "warm_up"
    assert list(hours()) == ["init"]
    upload(server, write_kernels(tmp_path / "a.json", 10_000, gemm=8000), workflow="w")
    assert hours() == {"gemm": pytest.approx(8)}
    upload(server, write_kernels(tmp_path / "b.json", 1_000_000, gemm=400_000), workflow="w")
    assert hours() == {"gemm": pytest.approx(6)}


def test_a_list_gives_the_verdict_of_the_ranks_together(server, database, store, tmp_path):
    daemon = PlayedDaemon(server, "node1", *(target(10 + rank, rank=rank) for rank in range(3)))
    started = server.post("/traces", Trace, {"workflow": "train"})
    for order in daemon.claim():
        late = order.pid == 12
        rank = training(
            loader_us=10_000 * late, all_reduce_us=500 if late else 10_500, rank=order.pid - 10, world_size=3
        )
        daemon.deliver(order, rank.write(tmp_path / "t.json"))
    trace = ended(server, started.id)
    assert trace.verdict == server.get("/traces", Traces).rows[0].verdict == "straggler"
    files.sweep(store, load_settings())
    with store.read() as connection:
        assert read_combined(connection, trace.id) == trace.report
    server.call("DELETE", f"/traces/{trace.id}", Trace)
    with store.read() as connection:
        assert read_combined(connection, trace.id) is None


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_nsight_upload_is_kept_without_its_environment(server, warpwatch, tmp_path, pack):
    export = nsight_export(tmp_path / "run.sqlite")
    (sent := tmp_path / "sent").write_bytes(pack(export.read_bytes()))
    trace = upload(server, sent)
    saved = Path(warpwatch("traces", "download", trace.id, "-o", tmp_path / "out").stdout.strip())
    assert saved.read_bytes() == files.file_path(load_settings(), CaptureKey(trace.id, 0)).read_bytes()
    assert b"hunter2" in export.read_bytes() and b"hunter2" not in b"".join(ExpandedFile(saved))
    assert trace.report.devices == analyze(saved).devices == analyze(export).devices
    assert ".sqlite" in saved.name and trace.bytes == saved.stat().st_size


def test_an_unreadable_upload_that_may_hold_secrets_is_not_kept(server, tmp_path):
    (file := tmp_path / "run.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report TOKEN=hunter2")
    trace = upload(server, file)
    assert "nsys export" in trace.remedy and trace.captures[0].file is None
    assert not files.file_path(load_settings(), CaptureKey(trace.id, 0)).exists()
