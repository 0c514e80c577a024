"""The pages in real Chromium. Every test also requires a clean console and no request to another server."""

import gzip
import json
import os
import re
import shutil
import time
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.batches import batch, send, use
from tests.support.pages import LAPTOP, PHONE, chromium, drawn, sign_in, visitor_of
from tests.support.traces import TraceBuilder, training
from tests.support.tracing import RUN, Job, PlayedDaemon, ended, target, upload
from tests.support.waiting import wait_for
from warpwatch.api.store.db.database import Store, database_url
from warpwatch.api.store.usage.labels import set_rules
from warpwatch.cli.demo.history import load_history
from warpwatch.cli.demo.traces import add_traces
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.tracing import Trace, Traces
from warpwatch.dashboards import perfetto
from warpwatch.workloads.fleet import Fleet, catalog
from warpwatch.workloads.fleet.hardware import PRICES

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="install chromium")
expect.set_options(timeout=60_000)
HOSTILE = '../<a href="/x">a</a><img src=x onerror=alert(1)>&amp;%{y}?#=1'


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport=LAPTOP)
    context.set_default_timeout(60_000)
    page, problems, servers = context.new_page(), [], set()
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda dialog: problems.append(dialog.message))
    page.on("request", lambda request: servers.update(re.findall("^https?://([^/]+)", request.url)))
    yield page
    context.close()
    assert problems == [] and len(servers) == 1


def point_at(page, element):
    """Plotly lays a sheet over its points, so the mouse has to go there by itself."""
    box = element.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def test_from_the_ranking_to_findings_in_two_clicks(page, server, tmp_path):
    hour_ago = int(time.time()) // 60 * 60 - 3600
    send(
        server,
        batch(use(HOSTILE, at=hour_ago, job="7", user="ann", sm_active=0.2, sm_occupancy=0.05), host="<b>n"),
    )
    daemon = PlayedDaemon(server, "node1", target(10, HOSTILE))
    sign_in(page, server)
    point_at(page, drawn(page.locator(".chart")).locator(".scatterlayer .point"))
    expect(page.locator(".hovertext")).to_contain_text(HOSTILE)
    assert page.locator(".chart a, main img").count() == 0

    page.locator("#waste").get_by_role("link", name=HOSTILE).click()
    expect(page.locator("h1")).to_have_text(f"{HOSTILE} Underfed")
    expect(drawn(page.locator("#heat .chart")).locator(".ytick")).to_have_text("<b>n GPU 0")
    page.get_by_role("button", name="Trace", exact=True).click()
    expect(page.locator(".steps [aria-current]")).to_have_text("Waiting for the host")
    (order,) = daemon.claim()
    expect(page.locator(".steps [aria-current]")).to_have_text("Recording")
    trace = training(loader_us=8000)
    trace.run(HOSTILE, 100)
    daemon.deliver(order, trace.write(tmp_path / "t.json.gz"))
    expect(page.locator(".finding h3")).to_contain_text("CPU-bound")

    timeline = drawn(page.locator("#timeline"))
    whole, canvas = timeline.locator("output").inner_text(), timeline.locator(".lanes canvas")
    with page.expect_response("**/timeline?*start_us*"):
        page.get_by_role("button", name="Show on the timeline").click()
    expect(timeline.locator("output")).to_contain_text("12 ms from")
    drawn(timeline)
    canvas.hover(position={"x": 150, "y": 30})
    expect(page.locator("#tip")).to_contain_text("sm80_xmma_gemm")
    for _ in range(8):
        canvas.press("s")
    expect(timeline.locator("output")).to_have_text(whole)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").first.click()
    assert json.loads(gzip.decompress(download.value.path().read_bytes())) == trace.document()
    assert page.locator("main img").count() == 0


def test_measured_counters_are_rows_of_the_timeline(page, server, tmp_path):
    trace = training(loader_us=8000)
    for moment in range(0, int(trace.now), 1000):
        trace.counter("SM efficiency", moment, 0.75 if moment < trace.now / 2 else 0.25)
    stored = upload(server, trace.write(tmp_path / "t.json"))
    sign_in(page, server)
    page.goto(f"{server.url}/traces/{stored.id}")
    canvas = drawn(page.locator("#timeline")).locator(".lanes canvas")
    tips = set()
    for x in (300, 1000):
        for y in range(5, 100, 10):
            canvas.hover(position={"x": x, "y": y})
            tips.add(page.locator("#tip").inner_text())
    assert {"SM efficiency: 0.75", "SM efficiency: 0.25"} <= tips


def test_a_finding_brings_its_rank_and_its_lane_into_view(server, page, tmp_path):
    daemon = PlayedDaemon(server, "node1", *(target(10 + rank, rank=rank) for rank in range(2)))
    started = server.post("/traces", Trace, {"workflow": "train"})
    for order in daemon.claim():
        trace = training(loader_us=8000 * (order.pid - 10))
        for stream in range(40):  # which push the host's lanes out of view
            trace.event("gpu_memset", "Memset", 0, 1, 0, 100 + stream, device=0, stream=100 + stream)
        daemon.deliver(order, trace.write(tmp_path / "t.json"))
    sign_in(page, server)
    page.goto(f"{server.url}/traces/{ended(server, started.id).id}")
    page.get_by_label("Process").select_option(index=0)
    expect(page.locator("#operators h2")).to_contain_text("rank 0")
    drawn(page.locator("#timeline"))
    page.get_by_role("button", name="Show on the timeline").first.click()
    expect(page.locator("#operators h2")).to_contain_text("rank 1")
    expect(page.locator("#timeline[data-drawn] output")).to_contain_text("12 ms from")
    box, tips = page.locator(".lanes").bounding_box(), set()
    for y in range(round(box["y"] + box["height"]) - 5, round(box["y"] + box["height"] / 2), -15):
        page.mouse.move(box["x"] + box["width"] / 2, y)
        tips.add(page.locator("#tip").inner_text().partition("#")[0])
    assert "enumerate(DataLoader)" in tips


def test_an_upload_is_sent_read_corrected_and_deleted(server, page, tmp_path):
    trace, name = TraceBuilder(), f"void shop::norm<{', '.join(['float'] * 150)}>(float*)"
    trace.event("kernel", name, 0, 19, 0, 7)
    trace.event("kernel", "next", 6, 20, 0, 7)
    sign_in(page, server)
    page.goto(f"{server.url}/traces")
    page.get_by_text("Upload a trace").click()
    page.locator("[type=file]").set_input_files(trace.write(tmp_path / "mine.json"))
    held = []
    page.route("**/upload?*", lambda route: held.append(route))
    page.get_by_role("button", name="Upload and diagnose").click()
    expect(page.get_by_role("status")).to_contain_text("Sending mine.json")
    wait_for(lambda: page.wait_for_timeout(10) or held)[0].continue_()
    drawn(page.locator("#timeline")).locator(".lanes canvas").click(position={"x": 150, "y": 30})
    expect(page.locator("#picked")).to_have_text(f"{name} kernel, 19 µs, from 0 µs")

    page.get_by_text("Set workflow").click()
    page.get_by_label("The workflow whose").fill(HOSTILE)
    page.keyboard.press("Enter")
    expect(page.locator("h1 a")).to_have_text(HOSTILE)
    page.get_by_text("Delete", exact=True).click()
    page.get_by_role("button", name="Delete the trace").click()
    expect(page.locator("main")).to_contain_text("No traces yet")


def test_a_simulated_fleet_by_mouse_and_keyboard(page, server):
    with closing(Store(database_url(load_settings()))) as store:
        load_history(store, Fleet(96, days=1), minutes_for=600)
    sign_in(page, server)
    page.get_by_role("link", name="SM efficiency").focus()
    expect(page.locator("#tip")).to_contain_text("at least one warp")
    page.get_by_label("Team").fill("ads")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{server.url}/?team=ads")
    point_at(page, drawn(page.locator(".chart")).locator(".scatterlayer .point").first)
    page.locator(".hovertext").wait_for()
    page.mouse.down()
    page.mouse.up()
    expect(page).to_have_url(re.compile(r"/workflow\?team=ads&workflow=ads-"))

    page.goto(f"{server.url}/workflow?workflow={catalog.DLRM.name}")
    for chart in reversed(page.locator(".chart").all()):
        point_at(page, drawn(chart))
    page.get_by_role("button", name="Light / dark").click()
    expect(chart.locator(".main-svg").first).to_have_css("background-color", "rgb(24, 28, 35)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    box = chart.bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 100, steps=3)
    page.mouse.up()
    expect(page).to_have_url(re.compile("since=.*until="))
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    for name in ("Kernels", "Hosts", "API"):
        page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()
        expect(page.locator("h1")).to_contain_text(name)
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")


# What lies outside the window or its own menu, unless it is in a table that scrolls.
OVERFLOWING = """() => {
  const outside = (element) => {
    const box = element.getBoundingClientRect(), menu = element.parentElement.closest(".menu[open] > :not(summary)");
    const room = menu?.getBoundingClientRect() ?? { left: 0, right: document.documentElement.clientWidth };
    return element.checkVisibility() && box.width && (box.left < room.left - 1 || box.right > room.right + 1);
  };
  const shown = "#tip, :is(header, main) *:not(.scroll *, .compact *, .chart *, option)";
  const elements = [...document.querySelectorAll(shown)];
  const { scrollWidth, clientWidth } = document.documentElement;
  const names = elements.filter(outside).map((element) => element.outerHTML.slice(0, 80));
  return scrollWidth > clientWidth ? ["the page", ...names.slice(0, 3)] : names.slice(0, 3);
}"""


def test_no_page_or_open_menu_overflows_a_phone(browser, server):
    fleet = Fleet(96, days=1)
    with closing(Store(database_url(load_settings()))) as store:
        load_history(store, fleet, minutes_for=600)
        set_rules(store, PRICES)
        add_traces(store, server, fleet)
    traces = [ended(server, row.id) for row in server.get("/traces", Traces).rows]
    [(_, run)] = fleet.jobs(catalog.DLRM.name, fleet.now - 60, fleet.now)
    PlayedDaemon(server, "node1", target(10, "a_long_name_" * 8))
    paths = [
        *re.findall(
            r'href="([^"]*)"', visitor_of(server).page("/").partition("<nav")[2].partition("</nav")[0]
        ),
        *(
            f"/traces/{each.id}"
            for each in traces
            if each.workflow in (catalog.DLRM.name, catalog.SPEECH.name)
        ),
        f"/workflow?workflow={catalog.DLRM.name}&at=5h",
        f"/workflow?workflow={'a_long_name_' * 8}",
        f"/job?job={run.owner.job}",
        f"/hosts?host={fleet.hosts[0]}",
        "/signin",
        "/mistyped",
    ]
    found = {}
    with browser.new_context(viewport=PHONE, has_touch=True) as context:
        sign_in(page := context.new_page(), server)
        page.locator("#waste .term").first.tap()
        expect(page.locator("#tip")).to_contain_text("Unused and hung")
        found["a tooltip"] = page.evaluate(OVERFLOWING)
        for path in paths:
            page.goto(server.url + path)
            page.evaluate(
                "document.querySelectorAll('details:not(.menu)').forEach((each) => (each.open = true))"
            )
            found[path] = page.evaluate(OVERFLOWING)
            for menu in page.locator(".menu > summary").all():
                menu.tap()
                found[f"{path}: {menu.inner_text()}"] = page.evaluate(OVERFLOWING)
                page.keyboard.press("Escape")
            assert all(text.bounding_box()["width"] > 250 for text in page.locator(".finding > div").all())
        page.set_viewport_size(LAPTOP)
        page.goto(f"{server.url}/traces")
        page.get_by_text("Upload a trace").click()
        found["the upload form, on a laptop"] = page.evaluate(OVERFLOWING)
    assert len(found) > 20
    assert not any(found.values()), "\n".join(f"{place}: {names}" for place, names in found.items() if names)


def test_an_ended_session_is_explained_even_on_export(page, server):
    send(server, batch(use("w", gpu_util=0.1)))
    sign_in(page, server)
    page.goto(f"{server.url}/waste?since=all")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    assert download.value.suggested_filename == "warpwatch-waste.csv"
    cookies = page.context.cookies()
    page.get_by_role("button", name="Sign out").click()
    page.context.add_cookies(cookies)
    page.goto(f"{server.url}/waste?since=all&format=csv")
    expect(page.get_by_role("status")).to_contain_text("Your session has ended")
    page.get_by_label("Token").fill(server.token)
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{server.url}/waste?since=all")


def test_the_link_of_up_leads_to_a_trace_of_a_real_job(page, start, tmp_path):
    up, workflow = start("up", "--port", 0, "--interval", "200ms"), f"browsed-{os.getpid()}"
    link = up.wait_for_line("Sign in: ").split()[-1]
    with Job(*RUN, "--workflow", workflow, "--") as job:
        job.run("optimizer = torch.optim.SGD(model.parameters(), lr=0.1)")
        page.goto(link)
        assert page.url == f"{up.url}/" and "ww_" not in up.log
        wait_for(lambda: workflow in page.request.get(f"{up.url}/api/v1/jobs").text(), step=0.2)
        page.goto(f"{up.url}/workflow?workflow={workflow}")
        page.get_by_role("button", name="Trace", exact=True).click()
        expect(page.locator("#operators")).to_contain_text("forward")
    drawn(page.locator("#timeline"))

    page.get_by_role("link", name="Traces").click()
    page.get_by_text("Upload a trace").click()
    page.locator("[type=file]").set_input_files(training().write(tmp_path / "mine.json"))
    page.get_by_role("button", name="Upload and diagnose").click()
    expect(page.locator(".verdict")).to_contain_text("Healthy")


@pytest.mark.skipif(not perfetto.folder(), reason="install the perfetto extra")
def test_perfetto_opens_the_trace_and_reaches_no_other_server(browser, server, tmp_path):
    trace, outside = upload(server, training().write(tmp_path / "t.json.gz")), []
    with browser.new_context(viewport=LAPTOP) as context:
        context.route(
            lambda url: not url.startswith(server.url), lambda route: outside.append(route) or route.abort()
        )
        sign_in(page := context.new_page(), server)
        page.goto(f"{server.url}/traces/{trace.id}")
        page.get_by_role("link", name="Open in Perfetto").click()
        expect(page.frame_locator("iframe").get_by_text("Process 100").first).to_be_visible()
    assert outside == []
