import json
from datetime import date
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.batches import START, batch, send, use
from tests.support.jobs import BUSY, HUNG, IDLE, SLOW, job, set_rules
from warpwatch.api.reports.recovery.waste import list_waste
from warpwatch.api.store.ingest import ingest
from warpwatch.api.store.rollups.periods import Period
from warpwatch.api.store.rollups.writing import delete_rows
from warpwatch.api.store.usage import tables
from warpwatch.api.store.usage.revisions import revisions
from warpwatch.api.store.usage.sums import Selection
from warpwatch.core.answers.usage import Jobs, Ranking
from warpwatch.core.answers.waste import Waste, WasteGrouping
from warpwatch.core.errors import BadInput
from warpwatch.core.times import DAY, HOUR, MINUTE
from warpwatch.core.wire.batch import Upload

STATES = [f"{state}_gpu_hours" for state in ("working", "unused", "hung", "underfed", "unknown")]
EVER = {"since": "all"}


def waste(server, **params):
    return server.get("/waste", Waste, EVER | params)


def test_known_faults_get_their_cause_action_and_verdict(database, server):
    tuned = BUSY | {"sm_occupancy": 0.1, "tensor_active": 0.45}
    send(
        server,
        *job("three-spare", *[BUSY] * 5, *[IDLE] * 3, hours=2),
        *job("nights", BUSY, BUSY, hours=3),
        *job("nights", IDLE, IDLE, hours=2, at=START + 3 * HOUR),
        *job("stuck", *[HUNG] * 4, IDLE),
        *job("loader", SLOW, hours=5),
        *job("uneven", BUSY, BUSY),
        *job("uneven", BUSY, IDLE, hours=2, at=START + HOUR),
        *job("train", *[tuned] * 8, user="a"),
        *job("train", IDLE, user="b", job="2"),
        *job("", IDLE, hours=7),
    )
    answer = waste(server)
    assert [(row.name, row.user, round(row.recoverable_gpu_hours, 6), row.cause) for row in answer.rows] == [
        ("three-spare", None, 6, "idle_gpus"),
        ("stuck", None, 5, "hung"),
        ("nights", None, 4, "idle_job"),
        ("loader", None, 3, "underfed"),
        ("uneven", None, 2, "idle_gpus"),
        ("train", "b", 1, "idle_job"),
    ]
    assert [row.name for row in answer.rows if "Request" in row.action] == ["three-spare"]
    assert answer.rows[0].action == "Request 5 GPUs, not 8"
    assert (answer.gpu_hours, answer.unallocated_gpu_hours, answer.cost, answer.judged_step_s) == (
        51,
        7,
        None,
        60,
    )
    assert (answer.recoverable_gpu_hours, answer.estimated_gpu_hours) == pytest.approx((21, 3))
    assert waste(server, by="job").rows[0].name == "three-spare-1"
    assert waste(server, by="model").rows[0].action == "Start with three-spare: request 5 GPUs, not 8"

    verdicts = {row.name: row.verdict for row in server.get("/workflows", Ranking, EVER | {"all": True}).rows}
    assert verdicts == {
        **dict.fromkeys(("three-spare", "nights", "uneven"), "partly_idle"),
        "stuck": "hung",
        "loader": "underfed",
        "train": "saturated",
    }
    ranking = server.get("/workflows", Ranking, EVER)
    assert ([row.name for row in ranking.rows], ranking.saturated[0].name) == (["loader", "stuck"], "train")
    assert server.get("/workflows", Ranking, EVER | {"verdict": "saturated"}).rows[0].name == "train"


def test_a_sliver_of_counters_decides_nothing_and_activity_alone_is_a_counter(server):
    sliver = use("sliver", 2, **SLOW), use("sliver", 600, at=START + 120, gpu_util=0.95)
    send(server, batch(*sliver, use("active", gpu="1", gpu_util=1.0, sm_active=0.8)))
    ranking = server.get("/workflows", Ranking, EVER)
    assert (ranking.rows, ranking.unjudged_gpu_hours) == ([], 10)
    every = server.get("/workflows", Ranking, EVER | {"all": True})
    assert [row.verdict for row in every.rows] == ["unmeasured", "healthy"]


def test_prices_go_by_model_cluster_and_date(database, server):
    days = [START + day * DAY for day in (0, 2)]
    for at in days:
        send(
            server,
            *job("h", IDLE, at=at, model="NVIDIA H100 80GB HBM3"),
            *job("a", IDLE, hours=2, at=at, model="A100"),
        )
    send(server, *job("far", IDLE, model="H100", cluster="far"))
    prices = [
        {"model": "h100", "per_hour": 3},
        {"model": "H100", "per_hour": 5, "since": date(2026, 1, 2)},
        {"model": "H100 PCIe", "per_hour": 99},
        {"cluster": "far", "per_hour": 7},
        {"model": "A10", "per_hour": 99},
    ]
    set_rules(server, currency="EUR", price=prices)
    answer = waste(server)
    assert [(row.name, row.recoverable_cost) for row in answer.rows] == [("a", None), ("h", 8), ("far", 7)]
    assert (answer.ordered_by, answer.recoverable_cost, answer.unpriced_gpu_hours) == ("hours", 15, 4)
    set_rules(server, price=[*prices, {"model": "A100", "per_hour": 1}])
    assert [(row.name, row.cost) for row in waste(server).rows] == [("h", 8), ("far", 7), ("a", 4)]
    assert waste(server, workflow="h", since="2026-01-02").cost == 5
    with pytest.raises(BadInput, match="same model"):
        set_rules(server, price=[*prices, {"model": "H100", "per_hour": 1}])


def test_exempt_hours_are_held_but_not_recoverable(database, server):
    for day in (0, 1):
        send(server, *job("standby", IDLE, at=START + day * DAY))
    for name, alias in (("7", "5_0"), ("8", "5_1"), ("9", "55_0")):
        send(server, *job("sweep", IDLE, job=name, alias=alias))
    exempt = [
        {"workflow": "standby", "reason": "failover", "until": date(2026, 1, 1)},
        {"job": "5", "reason": "benchmark", "until": date(2030, 1, 1)},
    ]
    set_rules(server, exempt=exempt, price=[{"per_hour": 2}])
    for by, names in (("workflow", ["standby", "sweep"]), ("job", ["55_0", "standby-1"])):
        answer = waste(server, by=by)
        assert sorted((row.name, row.gpu_hours) for row in answer.rows) == [(name, 1) for name in names]
        assert (
            answer.gpu_hours,
            answer.recoverable_gpu_hours,
            answer.exempt_gpu_hours,
            answer.exempt_cost,
        ) == (5, 2, 3, 6)
        assert [(row.reason, row.recoverable_gpu_hours) for row in answer.exempt] == [
            ("benchmark", 2),
            ("failover", 1),
        ]
    assert sorted(row.alias for row in server.get("/jobs", Jobs, EVER | {"job": "5"}).rows) == ["5_0", "5_1"]


def test_idle_time_with_no_known_holder_is_unallocated(server):
    send(server, *job("(unattributed)", IDLE, SLOW))
    answer = waste(server, by="host")
    assert (answer.gpu_hours, answer.unallocated_gpu_hours, answer.unused_gpu_hours) == (1, 1, 0)
    assert answer.recoverable_gpu_hours == pytest.approx(0.6)


def test_only_a_gpu_with_one_holder_can_hang(server):
    halves = [use(name, share=0.5, **HUNG) for name in ("x", "y")]
    before = use("before", at=START - HOUR, gpu="MIG-1", share=1 / 7, **BUSY)
    send(server, batch(*halves, before, use("slice", gpu="MIG-1", share=1 / 7, **HUNG, power_w=600.0)))
    assert {row.name: row.cause for row in waste(server).rows} == {
        "x": "underfed",
        "y": "underfed",
        "slice": "hung",
    }


def test_the_command_says_what_is_estimated_unpriced_and_coarse(server, warpwatch, tmp_path):
    rows = "".join(
        f"{START + n * 1800},{gpu},w{gpu},u,{model},{util}\n"
        for n in range(9)
        for gpu, model, util in ((0, "H100", 0), (1, "T4", 0.25))
    )
    (tmp_path / "r.csv").write_text("timestamp,gpu,workflow,user,model,gpu_util\n" + rows)
    (tmp_path / "rules.toml").write_text(
        'currency = "USD"\n[[price]]\nmodel = "H100"\nper_hour = 2.5\nsince = 2026-01-01\n'
    )
    warpwatch("replay", tmp_path / "r.csv")
    warpwatch("rules", "set", tmp_path / "rules.toml")
    text = " ".join(warpwatch("waste", "--since", "all").stdout.split())
    assert (
        "6.00 GPU hours (≥10.00 USD) can be recovered: 4.00 measured as unused or hung, and 2.00 estimated"
        in text
    )
    assert "w0 u 4.00 4.00 0.00 0.00 4.00 10.00 idle_job Release" in text
    assert all(words in text for words in ("(replayed data)", "4.00 GPU hours have no price", "up to 30 min"))
    assert json.loads(warpwatch("waste", "--since", "all", "--json").stdout)["rows"][1]["cost"] is None


seconds = st.lists(st.sampled_from([BUSY, IDLE, IDLE, HUNG, SLOW, {}]), min_size=1, max_size=30)
names = st.sampled_from(["a", "b"])


@settings(max_examples=8)
@given(readings=seconds, owner=st.fixed_dictionaries({"user": names, "team": names}), flush=st.integers(1, 7))
def test_states_add_up_in_every_grouping_whatever_the_flush_interval(store, readings, owner, flush):
    uses = [
        use("w", 1 / 6, at=START + 58 * MINUTE + 10 * n, gpu=gpu, share=share, **means, **owner)
        for n, means in enumerate(readings)
        for gpu, share in (("0", 1.0), ("MIG-0", 2 / 7))
    ]
    found = []
    for size in (len(uses), flush):
        with store.write() as connection:
            for table in (tables.usage, tables.job_usage, tables.gpu_minutes, tables.job_gpus, revisions):
                delete_rows(connection, table, [])
        for first in range(0, len(uses), size):
            ingest(store, [Upload(batches=[batch(*uses[first : first + size])])])
        with store.read() as connection:
            for by in get_args(WasteGrouping):
                for period in (Period(), Period(START + 58 * MINUTE, START + 63 * MINUTE)):
                    answer = list_waste(connection, Selection(), period, by)
                    found.append([getattr(answer, name) for name in (*STATES, "recoverable_gpu_hours")])
                    assert min(found[-1]) >= 0
                    assert sum(found[-1][:-1]) == pytest.approx(len(readings) / 360 * 9 / 7)
                    assert sum(row.recoverable_gpu_hours for row in answer.rows) == pytest.approx(
                        found[-1][-1]
                    )
    assert found == [pytest.approx(found[0], abs=1e-8)] * len(found)
