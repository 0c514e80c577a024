import csv
import io
import re
from datetime import date
from pathlib import Path

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from tests.support.batches import START, batch, send, use
from tests.support.jobs import BUSY, HUNG, IDLE, SLOW, set_rules
from warpwatch.core.answers.month import Month
from warpwatch.core.answers.usage import Comparison, WorkflowDetail
from warpwatch.core.answers.waste import Waste
from warpwatch.core.errors import BadInput
from warpwatch.core.times import DAY


def run(server, workflow, days, gpus_on, team="vision", host=None, **fields):
    """`gpus_on(day)` lists each GPU's means, and may change the owner or model among them."""
    uses = [
        use(workflow, 1440, at=START + day * DAY, gpu=str(gpu), team=team, **fields | means)
        for day in days
        for gpu, means in enumerate(gpus_on(day))
    ]
    send(server, batch(*uses, host=host or workflow or "spare", coarse=True))


@pytest.fixture
def january(database, server):
    run(server, "fixed", range(-5, 31), lambda day: [BUSY] * 5 + [IDLE] * 3 * (day < 14))
    run(server, "slower", range(31), lambda day: [BUSY if day < 20 else SLOW], team="speech")
    run(server, "moved", range(31), lambda day: [SLOW if day < 15 else BUSY | {"model": "A100"}], team="")
    run(server, "", range(31), lambda _: [IDLE], team="")
    prices = [{"per_hour": 2}, {"per_hour": 3, "since": date(2026, 1, 11)}]
    set_rules(server, currency="USD", price=prices)
    return server.get("/report", Month, {"month": "2026-01"})


def test_a_month_adds_up_and_agrees_with_waste(january, server, warpwatch):
    assert [(row.name, row.gpu_hours, row.cost, row.previous_gpu_hours) for row in january.rows] == [
        ("vision", 24 * (14 * 8 + 17 * 5), 24 * (2 * 80 + 3 * (32 + 85)), 24 * 5 * 8),
        (None, 744, 24 * (20 + 63), 0),
        ("speech", 744, 24 * (20 + 63), 0),
    ]
    waste = server.get("/waste", Waste, {"since": "2026-01-01", "until": "2026-02-01"})
    for name in ("gpu_hours", "cost", "recoverable_gpu_hours", "recoverable_cost"):
        sums = [sum(getattr(row, name) for row in rows) for rows in (january.rows, january.weeks, [waste])]
        assert sums == pytest.approx([getattr(january, name)] * 3)
    assert (january.unallocated_gpu_hours, january.unallocated_cost) == (744, 24 * (20 + 63))
    assert ([week.since.day for week in january.weeks], january.largest) == ([1, 5, 12, 19, 26], waste.rows)
    assert server.get("/report", Month).month == "2026-01"
    assert server.get("/report", Month, {"month": "2025-12"}).previous_gpu_hours is None

    text = " ".join(warpwatch("report", "--month", "2026-1").stdout.split())
    assert "vision 4,728 12,264 1,008 2,304 21% +3,768 +648.0" in text
    assert "from 38% to 0%, which saves about 504.0 GPU hours (1,512 USD) a week" in text
    rows = list(csv.DictReader(io.StringIO(warpwatch("report", "--by", "workflow", "--csv").stdout)))
    assert (rows[0]["name"], float(rows[0]["recoverable_cost"])) == ("fixed", 2304)


def test_fixes_and_regressions_are_found_and_a_new_model_is_neither(january, server):
    assert [(c.workflow, c.kind, c.day.day, c.weekly_gpu_hours, c.weekly_cost) for c in january.changes] == [
        ("fixed", "fix", 15, pytest.approx(3 * 168), pytest.approx(9 * 168)),
        ("slower", "regression", 21, pytest.approx(-0.6 * 168), pytest.approx(-1.8 * 168)),
    ]
    assert server.get("/workflows/fixed", WorkflowDetail, {"since": "all"}).changes == january.changes[:1]

    saving = server.get("/comparisons/fixed", Comparison, {"at": "2026-01-15"}).saving
    assert (saving.length_s, saving.gpu_hours, saving.cost) == (
        14 * DAY,
        pytest.approx(14 * 72),
        pytest.approx(14 * 72 * 3),
    )
    assert server.get("/comparisons/moved", Comparison, {"at": "2026-01-16"}).saving.gpu_hours is None
    with pytest.raises(BadInput, match="starts before the first one ends"):
        server.get("/comparisons/fixed", Comparison, {"at": "2026-01-15", "after": "2026-01-10"})


def test_a_fall_in_flop_util_is_a_regression_even_with_nothing_recoverable(server):
    run(
        server,
        "w",
        range(14),
        lambda day: [BUSY | {"tensor_active": 0.5 if day < 7 else 0.2}],
        sm_clock_mhz=1900.0,
    )
    [change] = server.get("/workflows/w", WorkflowDetail, {"since": "all"}).changes
    assert (change.figure, change.kind, change.weekly_gpu_hours) == (
        "flop_util",
        "regression",
        pytest.approx(-0.6 * 168),
    )


@pytest.mark.parametrize("month", ["December", "2026-13", "2026-12-01", "2999-01"])
def test_what_is_no_past_month_is_refused(server, month):
    with pytest.raises(BadInput, match="month"):
        server.get("/report", Month, {"month": month})


def test_the_view_gives_the_reports_hours(january, store, database, home, capsys):
    with store.read() as connection:
        rows = connection.execute(
            sa.text("SELECT * FROM job_days WHERE day >= '2026-01-01' ORDER BY day")
        ).all()
    assert sum(row.recoverable_gpu_hours for row in rows) == pytest.approx(january.recoverable_gpu_hours)
    first = next(row for row in rows if row.job == "fixed-1")
    assert (str(first.day), first.gpu_hours, first.gpu_util, first.flop_util) == (
        "2026-01-01",
        192,
        5 / 8,
        None,
    )
    if database == "sqlite":
        manual = (Path(__file__).parents[4] / "docs/report.md").read_text()
        exec(
            re.findall(r"```python\n(.*?)```", manual, re.S)[0].replace("~/.local/state/warpwatch", str(home))
        )
        assert re.search(r"vision +4728.0 +1008.0", capsys.readouterr().out)


def test_other_users_counters_and_exempt_or_unheld_time_make_no_change(server):
    run(server, "train", range(10), lambda _: [IDLE], user="a")
    run(server, "train", range(20), lambda _: [BUSY], user="b", job="b", host="other")
    run(server, "lost", range(20), lambda day: [HUNG | {"gpu_util": 1.0 if day < 10 else None}])
    for name in ("(unattributed)", "excused"):
        run(server, name, range(20), lambda day: [IDLE if day < 10 else BUSY])
    set_rules(server, exempt=[{"workflow": "excused", "reason": "r", "until": date(2030, 1, 1)}])
    assert server.get("/report", Month, {"month": "2026-01"}).changes == []


def test_running_less_or_at_another_hour_is_no_saving(server):
    run(server, "less", range(4), lambda day: [BUSY, IDLE] * (2 if day < 2 else 1))
    assert server.get("/comparisons/less", Comparison, {"at": "2026-01-03"}).saving.gpu_hours == 0
    hours = [use("night", at=START + hour * 3600, **(IDLE if hour % 24 < 10 else BUSY)) for hour in range(42)]
    send(server, batch(*hours, coarse=True))
    saving = server.get("/comparisons/night", Comparison, {"at": "2026-01-02T10:00"}).saving
    assert (saving.length_s, saving.gpu_hours) == (8 * 3600, 0)


STOCK = {"sm_active": None, "sm_occupancy": None}
STARVED = SLOW | {"gpu_util": 0.2}


@pytest.mark.parametrize(
    "before, after, weekly_hours",
    [
        (("prometheus", [STARVED | STOCK]), ("gpm", [BUSY]), 0.6 * 168),
        (("prometheus", [BUSY | STOCK, IDLE | STOCK]), ("prometheus", [BUSY]), 168),
        (("prometheus", [SLOW | STOCK]), ("gpm", [SLOW]), None),  # only seen better
        (("prometheus", [SLOW]), ("nvml", [SLOW | STOCK]), None),  # only seen worse
        (("prometheus", [BUSY, IDLE]), ("gpm", [BUSY]), None),  # the idle GPU may only have lost its owner
        (("gpm", [STARVED]), ("prometheus", [BUSY]), None),
    ],
)
def test_a_fix_is_found_though_an_import_is_refined_on_the_same_day(server, before, after, weekly_hours):
    for days, (source, gpus) in ((range(7), before), (range(7, 14), after)):
        uses = [
            use("w", 1440, at=START + day * DAY, gpu=str(gpu), **means)
            for day in days
            for gpu, means in enumerate(gpus)
        ]
        send(server, batch(*((replace(charge, source=source), *rest) for charge, *rest in uses), coarse=True))
    changes = server.get("/report", Month, {"month": "2026-01"}).changes
    expected = [("fix", 8, pytest.approx(weekly_hours))] if weekly_hours else []
    assert [(each.kind, each.day.day, each.weekly_gpu_hours) for each in changes] == expected
    saving = server.get("/comparisons/w", Comparison, {"at": "2026-01-08"}).saving
    assert saving.gpu_hours == pytest.approx(weekly_hours)
