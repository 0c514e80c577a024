import csv
import html
import io
import re

import pytest

from tests.support.batches import START, batch, send, use
from tests.support.pages import figures_of, link, text_of, visitor_of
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


def test_the_fleet_page_shows_the_apis_figures(server, admin, fleet):
    page = admin.page("/", since="all")
    text = text_of(page)
    assert ranked(page) == [row.name for row in server.get("/workflows", Ranking, {"since": "all"}).rows]
    assert (
        "Installed 8.00 100% Allocated 6.00 75% Busy 4.40 55% SMs active 2.55 32% Warps active 1.15 14%"
        in text
    )
    assert "starved ads Underfed 2.00 25.0% 1.50 50% 25% 20% 3.2 - - - 100%" in text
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
    overlapping = admin.text("/workflow", workflow="w", since="all", at=START + 240, after=START + 60)
    assert "starts before the first one ends" in overlapping and "pts" not in overlapping
    assert "'soon' is not a time" in admin.text("/workflow", workflow="w", since="all", at="soon")


def test_jobs_that_share_an_id_are_told_apart(server, admin):
    send(
        server,
        batch(use("a", job="7", user="ann", **STARVED), use("b", gpu="1", job="7", user="bob", **HEALTHY)),
    )
    assert "2 jobs have this id" in admin.text("/job", job="7")
    page = admin.text(link(admin.page("/workflow", workflow="b", since="all"), "7"))
    assert "Job 7 Healthy" in page and "Workflow b User bob" in page


def test_a_job_with_no_user_or_cluster_can_be_picked(server, admin):
    uses = (
        use("a", job="7", **STARVED),
        use("b", 120, gpu="1", job="7", user="bob", cluster="east", **HEALTHY),
    )
    send(server, batch(*uses))
    choice = admin.page("/job", job="7")
    assert "3.00" not in text_of(choice)
    pages = [admin.text(html.unescape(each)) for each in re.findall(r'href="(/job[^"]*)"', choice)]
    assert [
        re.search(r"Job 7 (\w+) .*?Held h (\S+)", page.partition("Light")[2]).groups() for page in pages
    ] == [
        ("Healthy", "2.00"),
        ("Underfed", "1.00"),
    ]


def test_a_job_leads_to_its_workflow_in_the_same_period(admin, fleet):
    assert link(admin.page("/job", job="fine-1"), "fine") == "/workflow?since=all&workflow=fine"
    narrowed = admin.page("/job", job="fine-1", since=START, until=START + 60)
    assert link(narrowed, "fine") == f"/workflow?since={START}&until={START + 60}&workflow=fine"


def test_forms_trim_what_is_typed_and_keep_a_filter_for_no_name(admin, fleet):
    def applied(page, action, **typed):
        form = next(
            each
            for each in page.split("<form")[1:]
            if f'<input name="{action}"' in each.partition("</form")[0]
        )
        hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form.partition("</form")[0])
        return admin.request("GET", "/", fields=[*hidden, *typed.items(), ("apply", "")]).headers["location"]

    page = admin.page("/", since="all", team="")
    assert applied(page, "since", since=" 3d ", until="") == "/?since=3d&team="
    assert applied(page, "host", team="", host=" node1 ") == "/?since=all&host=node1&team="
    assert applied(page, "host", team="ads", host=" ") == "/?since=all&team=ads"
    assert "Installed" not in text_of(page)


def test_low_occupancy_is_explained(server, admin):
    send(server, batch(use("w", gpu_util=1.0, sm_active=0.9, sm_occupancy=0.1)))
    assert "only 10% of their warp slots are filled" in admin.text("/workflow", workflow="w", since="all")


def test_every_idle_rank_of_a_large_job_is_marked(server, admin):
    send(server, batch(*(use("w", 2, gpu=str(n), sm_active=0.9 * (n < 10)) for n in range(150))))
    page = admin.page("/workflow", workflow="w", since="all")
    assert "and 136 more" in text_of(page)
    assert len(figures_of(page)["SM"]["data"][1]["y"]) == 128


def test_a_mistyped_address_gets_a_page_but_the_api_keeps_its_json(admin):
    assert "There is no page at this address" in admin.text("/hots/node1", 404)
    assert admin.request("GET", "/hosts/").headers["location"].endswith("/hosts")
    for path, status in (("/api/v1/hots", 404), ("/healthz", 200), ("/openapi.json", 200)):
        response = admin.request("GET", path)
        assert (response.status, response.headers["content-type"]) == (status, "application/json")


def test_errors_quote_no_flags(admin):
    assert "--" not in admin.text("/job", 404, job="9") + admin.text("/workflow", 404, workflow="nothing")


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
    assert "pick one" in admin.text("/job", 422) and "No job matches" in admin.text("/job", 404, job="9")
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
