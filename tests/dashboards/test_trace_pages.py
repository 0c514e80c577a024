import gzip

from tests.support import block_traces
from tests.support.pages import figures_of, link, text_of, visitor_of
from tests.support.traces import ALL_REDUCE, GEMM, TraceBuilder, training
from tests.support.tracing import PlayedDaemon, ended, target, upload
from warpwatch.core.wire.access import NewToken
from warpwatch.core.wire.tracing import Trace
from warpwatch.dashboards import perfetto


def test_ranks_io_and_failed_parts(server, tmp_path):
    admin = visitor_of(server)
    daemon = PlayedDaemon(server, "node1", *(target(10 + rank, rank=rank) for rank in range(3)))
    started = server.post("/traces", Trace, {"workflow": "train", "io": True})
    assert 'data-state="queued" aria-current' in admin.page(f"/traces/{started.id}")
    (events := tmp_path / "io").write_bytes(
        gzip.compress(
            block_traces.text_of(block_traces.request(0, 0) + block_traces.request(500, 4096)).encode()
        )
    )
    for order in daemon.claim():
        if order.pid == 10:
            daemon.deliver(order, reason="the job ended", remedy="trace another")
        else:
            trace = training(loader_us=8000 * (order.pid == 12))
            daemon.deliver(order, trace.write(tmp_path / "t.json") if order.pid else events)
    ended(server, started.id)
    text, page = admin.text(f"/traces/{started.id}"), admin.page(f"/traces/{started.id}")
    assert "1 of the trace's parts failed" in text and "The job ended. Trace another." in text
    assert "CPU-bound" in text and "Top kernels rank 2, node1, pid 12, GPU 0" in text
    assert "Top kernels rank 1, node1, pid 11, GPU 0" in admin.text(f"/traces/{started.id}", gpu=0)
    assert "captures/2/timeline" in page and "capture=2" in link(page, "Open in Perfetto")
    for query in ({"capture": 1}, {"gpu": 0}):
        chosen = admin.page(f"/traces/{started.id}", **query)
        assert "captures/1/timeline" in chosen and "capture=1" in link(chosen, "Open in Perfetto")
        assert "Top operators on the CPU rank 1," in text_of(chosen) and "Top kernels rank 1," in text_of(
            chosen
        )
    cells = [cell for row in figures_of(page)["LBA"]["data"][0]["z"] for cell in row if cell is not None]
    assert cells == [0, 0] and {"Bandwidth", "Queue", "Request"} < set(figures_of(page))
    assert "no timeline" in admin.page(f"/api/v1/traces/{started.id}/captures/0/timeline", 404)


def test_who_sees_a_trace(server, tmp_path, monkeypatch):
    trace = upload(server, training().write(tmp_path / "t.json"), workflow="w")
    for wanted in ({"role": "viewer"}, {"role": "user", "subject": "bob"}):
        other = visitor_of(server.with_token(server.post("/tokens", NewToken, wanted).token))
        assert trace.id not in other.page("/traces")
        for path in ("/traces/{}", "/traces/{}/perfetto", "/api/v1/traces/{}/captures/0/timeline"):
            other.page(path.format(trace.id), 403)
    admin = visitor_of(server)
    assert trace.id in admin.page("/traces") and trace.id in admin.page("/workflow", workflow="w")
    assert "sm80_xmma_gemm" in admin.text("/kernels") and "sm80_xmma_gemm" in admin.page(
        "/kernels", format="csv"
    )
    monkeypatch.setattr(perfetto, "folder", lambda: None)
    assert "install the perfetto extra" in admin.text(f"/traces/{trace.id}")
    assert "perfetto extra" in admin.text(f"/traces/{trace.id}/perfetto", 503)


def test_a_kernel_leads_to_a_trace_that_shows_it_wherever_it_ranks(server, tmp_path):
    trace, admin = TraceBuilder(gpus=2), visitor_of(server)
    for number in range(20):
        trace.run(f"kernel{number}", 1000 - number, device=1)
    trace.run("first", 100_000)
    stored = upload(server, trace.write(tmp_path / "t.json"), name="<i>.json")
    assert "for want of a workflow: 1 trace with" in admin.text("/kernels")
    assert stored.id in admin.page(link(admin.page("/kernels"), "Open an upload"))
    server.call("PATCH", f"/traces/{stored.id}", Trace, body={"workflow": "w"})
    page = admin.page(link(admin.page("/kernels", offset=20), "In a trace"))
    assert text_of(page.partition('id="kernel" aria-current="true">')[2]).startswith("kernel19 ")
    assert "File <i>.json" in text_of(page) and "want of" not in admin.text("/kernels")


def test_errors_name_no_option_of_the_command_line(server):
    daemon, admin = PlayedDaemon(server, "node1", target(10), target(11)), visitor_of(server)
    started = server.post("/traces", Trace, {"workflow": "train"})
    for order, remedy in zip(daemon.claim(), ("use --duration", "add --force if the job may"), strict=True):
        daemon.deliver(order, reason="it was refused", remedy=remedy)
    text = admin.text(f"/traces/{ended(server, started.id).id}")
    assert "It was refused. Trace it again for a short time" in text and "--" not in text
    assert "may have expired" in admin.text("/traces/nothing", 404)


def test_a_failed_trace_gives_its_reason(server, tmp_path):
    (file := tmp_path / "notes.txt").write_text("not a trace")
    trace = upload(server, file)
    assert "The trace failed" in (text := visitor_of(server).text(f"/traces/{trace.id}"))
    assert trace.remedy.replace("`", "").split()[-1].rstrip(".") in text


def test_the_page_shows_the_source_the_account_rates_and_collectives(server, tmp_path):
    trace = TraceBuilder()
    with trace.within("<b>.py(3): train", "python_function"):
        trace.run(
            GEMM,
            2000,
            operator="aten::mm",
            inputs={"Input Dims": [[1000, 1000]] * 2, "Input type": ["c10::Half"] * 2},
        )
        trace.run(ALL_REDUCE, 2000, args={"Collective name": "allreduce", "Process Group Name": "<i>"})
    path = f"/traces/{upload(server, trace.write(tmp_path / 't.json')).id}"
    text, page = visitor_of(server).text(path), visitor_of(server).page(path)
    assert "Exposed communication does not compute 2 ms" in text and "1000×1000 by 1000×1000 fp16" in text
    assert "&lt;b&gt;.py(3): train" in page and "&lt;i&gt;" in page
