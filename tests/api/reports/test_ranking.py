import time
from urllib.parse import quote

import pytest

from tests.support.batches import START, batch, send, use
from warpwatch.core.answers.usage import Comparison, Jobs, Ranking, WorkflowDetail
from warpwatch.core.errors import BadInput, NotFound
from warpwatch.core.rules import Rules

LOW = {"gpu_util": 0.9, "sm_active": 0.25, "sm_occupancy": 0.05}
HIGH = {"gpu_util": 1.0, "sm_active": 0.75, "sm_occupancy": 0.5}
ODD = '=cmd|<b>"a"</b>/../ü %2F?x#y\\\''


@pytest.fixture
def fleet(database, server):
    first = batch(
        use("big-low", 240, user="u1", team="vision", package="img:1", cluster="east", **LOW),
        use("small-low", 60, gpu="1", user="u2", team="speech", cluster="east", job="7", alias="6_1", **LOW),
        use("healthy", 600, gpu="2", user="u1", team="vision", cluster="east", **HIGH),
        use("", 120, gpu="3", gpu_util=0.0, sm_active=0.0, sm_occupancy=0.0),
    )
    second = batch(
        use("blind-idle", 120, model="T4", cause="unsupported", gpu_util=0.02, cluster="west", job="7"),
        use("blind-busy", 180, gpu="1", model="T4", cause="unsupported", gpu_util=0.9, cluster="west"),
        use(
            "big-low", 60, gpu="2", user="u1", team="vision", package="img:1", cluster="east", cause="paused"
        ),
        host="node2",
    )
    send(server, first, second)
    return server


def rank(client, **params):
    return client.get("/workflows", Ranking, {"since": "all"} | params)


def hours(client, **params):
    return [(row.name, pytest.approx(row.gpu_hours)) for row in rank(client, **params).rows]


def test_low_workflows_rank_by_gpu_hours(fleet):
    ranking = rank(fleet)
    assert hours(fleet) == [("big-low", 5), ("blind-idle", 2), ("small-low", 1)]
    assert (ranking.gpu_hours, ranking.held_gpu_hours) == (23, 21)
    big, blind, _ = ranking.rows
    assert (big.verdict, big.coverage, big.idle_gpu_hours, big.user, big.team) == (
        "underfed",
        0.8,
        3,
        "u1",
        "vision",
    )
    assert (big.gpu_hours_share, big.active_warps) == pytest.approx((5 / 23, 3.2))
    assert (blind.verdict, blind.warp_fill, blind.idle_gpu_hours, blind.coverage) == ("idle", None, None, 0)
    assert [(u.model, u.cause, u.gpu_hours) for u in ranking.unjudged] == [
        ("T4", "unsupported", 3),
        ("H100", "paused", 1),
    ]
    assert [(row.name, row.idle_gpu_hours) for row in ranking.idle_above_threshold] == [("healthy", 2.5)]


def test_filters_groupings_orders_and_pages(fleet):
    assert hours(fleet, all=True, by="team") == [("vision", 15), (None, 5), ("speech", 1)]
    assert hours(fleet, all=True, by="host") == [("node1", 15), ("node2", 6)]
    assert hours(fleet, all=True, by="model") == [("H100", 16), ("T4", 5)]
    assert hours(fleet, all=True, by="cluster", sort="name", reverse=True) == [("west", 5), ("east", 16)]
    assert hours(fleet, all=True, user="u1") == [("healthy", 10), ("big-low", 5)]
    assert hours(fleet, package="img:1", host="node1") == [("big-low", 4)]
    assert hours(fleet, all=True, verdict=["healthy", "unmeasured"]) == [("healthy", 10), ("blind-busy", 3)]
    assert hours(fleet, below=0.6, limit=1, offset=1) == [("big-low", 5)]
    by_idle = [row.name for row in rank(fleet, all=True, sort="idle_gpu_hours").rows]
    assert by_idle == ["big-low", "healthy", "small-low", "blind-busy", "blind-idle"]
    assert hours(fleet, since="2026-01-01T01:30", until="2026-01-01T04:00+01:00") == [
        ("big-low", 1.5),
        ("blind-idle", 0.5),
    ]
    assert rank(fleet, team="nobody").gpu_hours == 0
    for bad in ({"since": "yesterday"}, {"by": "colour"}, {"since": "1h", "until": "2h"}, {"limit": 0}):
        with pytest.raises(BadInput):
            rank(fleet, **bad)


def test_jobs_span_hosts_and_differ_by_cluster(fleet):
    def jobs(**params):
        return fleet.get("/jobs", Jobs, {"since": "all"} | params)

    (big,) = jobs(workflow="big-low").rows
    assert (big.hosts, big.gpu_hours, big.running) == (["node1", "node2"], 5, False)
    assert (big.first_seen.timestamp(), big.last_seen.timestamp()) == (START, START + 4 * 3600)
    assert [(job.cluster, job.gpu_hours) for job in jobs(job="7").rows] == [("west", 2), ("east", 1)]
    assert [job.job for job in jobs(job="6_1").rows] == ["7"]
    page = jobs(limit=2, offset=1)
    assert (page.total, [job.workflow for job in page.rows]) == (5, ["big-low", "blind-busy"])
    with pytest.raises(NotFound, match="did you mean 'big-low'"):
        jobs(workflow="biglow")


def test_rules_rewrite_history_and_new_data_and_can_be_undone(fleet):
    rules = {"rename": [{"match": "(big|small)-(low)", "workflow": r"all-\2"}], "teams": {"u2": "vision"}}
    fleet.call("PUT", "/rules", Rules, body=rules)
    send(fleet, batch(use("small-low", 60, user="u2", package="new", **LOW), host="node3"))
    assert hours(fleet, team="vision") == [("all-low", 7)]
    with pytest.raises(BadInput, match="rule 1"):
        fleet.call("PUT", "/rules", Rules, body={"rename": [{"match": "a", "workflow": r"\3"}]})
    fleet.call("PUT", "/rules", Rules, body={})
    assert hours(fleet) == [("big-low", 5), ("blind-idle", 2), ("small-low", 2)]


def test_a_workflows_series_and_the_effect_of_a_fix(database, server):
    load = {"read_mib_s": 100.0, "disk_read_mib_s": 75.0, "network_fs": 0.0, "io_pressure": 0.6}
    send(
        server, batch(use(ODD, 30, **LOW, **load), use(ODD, 10, at=START + 2400, temperature_c=61.5, **HIGH))
    )
    path = quote(ODD, safe="")
    detail = server.get(f"/workflows/{path}", WorkflowDetail, {"since": "all"})
    assert (detail.name, detail.step_s, len(detail.series)) == (ODD, 60, 40)  # the ten idle minutes are a gap
    assert [(point.gpus, point.sm_efficiency) for point in detail.series[29:31]] == [(1, 0.25), (1, 0.75)]
    assert (detail.means["temperature_c"], detail.means["ipc"]) == (pytest.approx(61.5), None)
    assert (detail.io.disk_read_bytes, detail.io.disk_write_bytes) == (135_000 * 2**20, None)
    assert detail.likely_cause.cause == "storage"
    assert "read_mib_s" not in detail.means  # release 0.1.0 sends it, with pipes counted
    change = server.get(f"/comparisons/{path}", Comparison, {"at": START + 2100})
    assert (change.before.verdict, change.after.verdict, change.change["sm_efficiency"]) == (
        "underfed",
        "healthy",
        0.5,
    )
    assert server.get(f"/workflows/{path}", WorkflowDetail, {"since": "1h"}).series == []


def test_the_default_period_is_the_last_week(server):
    now = int(time.time()) // 60 * 60
    send(server, batch(use("new", 30, at=now - 1800, **LOW), use("old", 60, at=now - 8 * 86400, **LOW)))
    assert hours(server, since=None) == [("new", 0.5)]
    assert server.get("/jobs", Jobs).rows[0].running


def test_a_step_that_is_partly_over_shows_no_drop_in_gpus(server):
    send(server, batch(*(use("long", 7 * 60 + 5, gpu=gpu, **LOW) for gpu in "01")))
    detail = server.get("/workflows/long", WorkflowDetail, {"since": "2026-01-01T00:20"})
    assert (detail.step_s, [point.gpus for point in detail.series]) == (3600, [2] * 8)


@pytest.mark.parametrize("label", ["team", "user", "package"])
def test_an_owner_with_no_name_does_not_get_the_time_that_nobody_holds(database, server, label):
    send(server, batch(use("bare", gpu_util=0.1), use("named", gpu="1", **{label: "x"}), use("", gpu="2")))
    ranking = server.get("/workflows", Ranking, {"since": "all", label: ""})
    assert (ranking.gpu_hours, [(row.name, row.gpu_hours_share) for row in ranking.rows]) == (
        1,
        [("bare", 1)],
    )
