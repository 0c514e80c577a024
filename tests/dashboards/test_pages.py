import csv
import html
import io
import re

import pytest

from tests.support.batches import START, batch, send, use
from tests.support.pages import figures_of, text_of, visitor_of
from tests.support.tracing import PlayedDaemon, target
from warpwatch.cli.demo.history import load_history
from warpwatch.core.answers.usage import Ranking
from warpwatch.core.wire.batch import Batch
from warpwatch.workloads.fleet import Fleet, catalog

STARVED = {"gpu_util": 0.5, "sm_active": 0.25, "sm_occupancy": 0.05}
HEALTHY = {"gpu_util": 1.0, "sm_active": 0.9, "sm_occupancy": 0.5}


@pytest.fixture
def admin(server):
    return visitor_of(server)


@pytest.fixture
def fleet(server):
    uses = [
        use("starved", 120, gpu="0", team="ads", **STARVED),
        use("small", 60, gpu="1", **STARVED),
        use("fine", 120, gpu="2", team="ads", **HEALTHY),
        use("blind", 60, gpu="3", cause="no_permission", gpu_util=0.9),
        use("", 120, gpu="4"),
    ]
    send(server, batch(*uses))


def ranked(page):
    return re.findall(r'class="name">\s*<a href="[^"]*">([^<]*)</a>', page.partition('id="ranking"')[2])


def link(page, label):
    return html.unescape(re.search(rf'<a [^>]*?href="([^"#]*)[^>]*>{re.escape(label)}</a>', page)[1])


def test_the_fleet_page_shows_the_apis_figures(server, admin, fleet):
    page = admin.page("/", since="all")
    text = text_of(page)
    assert ranked(page) == [row.name for row in server.get("/workflows", Ranking, {"since": "all"}).rows]
    assert (
        "Installed 8.00 100% Allocated 6.00 75% Busy 4.40 55% SMs active 2.55 32% Warps active 1.15 14%"
        in text
    )
    assert "starved ads Underfed 2.00 25.0% 1.50 50% 25% 20% 3.2 - - 100%" in text
    assert "H100 no permission to read counters 1.00" in text
    scatter = figures_of(page)["Share"]
    points = {trace["name"]: list(zip(trace["x"], trace["y"], strict=True)) for trace in scatter["data"]}
    assert points == {"Underfed": [(3.2, 0.25), (3.2, 0.125)], "Healthy": [(32, 0.25)]}
    assert scatter["layout"]["shapes"][1]["x0"] == 8


def test_links_sort_group_filter_and_page(admin, fleet):
    page = admin.page("/", since="all", all="true")
    assert ranked(admin.page(link(page, "GPU hours"))) == ["blind", "small", "fine", "starved"]
    teams = admin.page(link(page, "Team"))
    assert ranked(teams) == ["ads", "(none)"]
    assert ranked(admin.page(link(teams, "ads"))) == ["fine", "starved"]
    assert ranked(admin.page(link(teams, "(none)"))) == ["blind", "small"]
    assert ranked(admin.page(link(admin.page("/", since="all", limit=1), "Next"))) == ["small"]
    assert ranked(admin.page("/", since="all", all="true", verdict="healthy")) == ["fine"]
    submitted = admin.request("GET", "/?since=all&team=ads&user=&apply=")
    assert submitted.headers["location"] == "/?since=all&team=ads"


def test_csv_holds_every_row_and_no_formula(server, admin):
    send(server, batch(use("=1+1", 120, **STARVED), use("größe,2", gpu="1", gpu_util=0.01)))
    response = admin.request("GET", link(admin.page("/", since="all", limit=1), "Export CSV"))
    rows = list(csv.DictReader(io.StringIO(response.data.decode("utf-8-sig"))))
    assert [(row["name"], row["sm_efficiency"]) for row in rows] == [("'=1+1", "0.25"), ("größe,2", "")]
    assert "attachment" in response.headers["content-disposition"]
    assert '"\'=1+1-1",' in admin.page("/workflow", workflow="=1+1", since="all", format="csv")


def test_unknown_is_a_gap_and_two_periods_compare(server, admin):
    uses = [
        use("w", 2, **STARVED),
        use("w", 1, at=START + 120, gpu_util=0.5),
        use("w", 1, at=START + 300, **HEALTHY),
    ]
    send(server, batch(*uses))
    page = admin.page("/workflow", workflow="w", since="all", at=START + 240)
    lines = {trace["name"]: trace for trace in figures_of(page)["Activity"]["data"]}
    assert lines["SM efficiency"]["y"] == [0.25, 0.25, None, None, 0.9]
    assert lines["GPU util"]["y"] == [0.5, 0.5, 0.5, None, 1] and lines["GPU util"]["marker"]["size"][-1]
    assert "Power" not in figures_of(page)
    assert "Change +50.0 pts +65.0 pts +35.6 pts +28.8 - -" in text_of(page)
    assert "'soon' is not a time" in admin.text("/workflow", workflow="w", since="all", at="soon")


def test_jobs_that_share_an_id_are_told_apart(server, admin):
    send(
        server,
        batch(use("a", job="7", user="ann", **STARVED), use("b", gpu="1", job="7", user="bob", **HEALTHY)),
    )
    assert "2 jobs have this id" in admin.text("/job", job="7")
    page = admin.text(link(admin.page("/workflow", workflow="b", since="all"), "7"))
    assert "Job 7 Healthy" in page and "Workflow b User bob" in page


def test_a_job_without_gpu_time_can_be_found_and_traced(server, admin):
    PlayedDaemon(server, "node1", target(10, "on-cpu"))
    for page in (admin.page(link(admin.page("/"), "on-cpu")), admin.page("/job", job="7")):
        assert "No GPU time is stored" in page and '<form id="trace"' in page


def test_empty_and_error_states_say_what_to_do(server, admin):
    for path, advice in {"/": "replay FILE", "/hosts": "warpwatch daemon", "/kernels": "press Trace"}.items():
        assert advice in admin.text(path)
    send(server, batch(use("training")))
    assert "Look at all time" in admin.text("/") and "Look at all time" in admin.text(
        "/workflow", workflow="training"
    )
    assert "did you mean 'training'?" in admin.text("/workflow", 404, workflow="trainng")
    assert "Try again with the usual period" in admin.text("/", 422, since="yesterday")
    assert "pick one" in admin.text("/job", 422) and "warpwatch jobs" in admin.text("/job", 404, job="9")
    assert "Sort: Input should be" in admin.text("/", 422, sort="<b>")


def test_every_page_of_a_simulated_fleet_says_so(store, server, admin):
    load_history(store, Fleet(96, days=1), minutes_for=600)
    dlrm = admin.page("/workflow", workflow=catalog.DLRM.name)
    assert {"Activity", "Miss", "Cache", "I/O", "SM"} <= set(figures_of(dlrm))
    assert "Idle ranks" in admin.text("/workflow", workflow=catalog.IDLE_RANKS.name)
    job = html.unescape(re.search(r'href="(/job[^"]*)"', dlrm)[1])
    host = html.unescape(re.search(r'href="(/hosts\?host[^"]*)"', admin.page("/hosts"))[1])
    for path in ("/", "/?by=host", "/kernels", "/hosts", host, job, f"{job}&rows=host"):
        response = admin.request("GET", path)
        assert "Simulated data" in response.data.decode(), path
        assert "unsafe" not in response.headers["content-security-policy"]
    send(server, batch(use("real", 1, at=Fleet(8).now - 60)))
    assert "Partly simulated data" in admin.text("/")
    assert "imulated data" not in admin.text("/workflow", workflow="real")


def test_replayed_data_says_so(server, admin):
    made = batch(use("old", **STARVED))
    send(
        server, Batch(version=made.version, host="h", origin="replayed", charges=made.charges, rows=made.rows)
    )
    for path in ("/", "/workflow?workflow=old&since=all", "/job?job=old-1", "/hosts", "/kernels"):
        assert "Replayed data" in admin.text(path), path


def test_the_reference_lists_every_operation_and_type(server, admin):
    page, document = admin.page("/docs"), admin.request("GET", "/openapi.json").json()
    for path, methods in document["paths"].items():
        assert all(f"<b>{method.upper()}</b> <code>{path}</code>" in page for method in methods)
    assert set(re.findall(r'href="#(\w+)"', page)) <= set(re.findall(r'id="(\w+)"', page))
