"""The demo's fleet shows what docs/demo.md says that it does."""

from typing import get_args, get_type_hints

import pytest

from warpwatch.api.access import ADMIN
from warpwatch.api.reports.jobs import list_jobs
from warpwatch.api.reports.recovery.job import describe_job
from warpwatch.api.reports.recovery.waste import list_waste
from warpwatch.api.reports.workflows import describe_workflow
from warpwatch.api.store.rollups.periods import Period
from warpwatch.api.store.usage.sums import Selection
from warpwatch.cli.demo import server
from warpwatch.core.answers.advice import Advice
from warpwatch.core.answers.waste import WasteCause
from warpwatch.core.times import to_datetime
from warpwatch.workloads.fleet import catalog

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def test_it_shows_every_cause_each_kind_of_advice_a_fix_and_a_regression(store):
    fleet = server.load_fleet(store, 256)
    with store.read() as connection:
        waste = list_waste(connection, Selection(), Period())
        names = {row.name for row in waste.rows} | {catalog.PRETRAINING.name, catalog.GRAPH.name}
        details = {name: describe_workflow(connection, Selection(workflow=name), Period()) for name in names}
    rows = {row.name: row for row in waste.rows}
    assert {row.cause for row in waste.rows} == {*get_args(WasteCause), None}
    assert (rows[catalog.IDLE_RANKS.name].action, rows[catalog.HANGS.name].cause) == (
        "Request 4 GPUs, not 16",
        "hung",
    )
    assert (waste.ordered_by, waste.unpriced_gpu_hours) == ("cost", 0)
    advised = [catalog.OVERSIZED, catalog.SERVICE, catalog.PRETRAINING, catalog.GRAPH]
    kinds = [advice.kind for workflow in advised for advice in details[workflow.name].advice]
    assert kinds == list(get_args(get_type_hints(Advice)["kind"]))
    day = to_datetime(fleet.changed_at).date()
    assert {
        (each.workflow, each.kind, each.day) for detail in details.values() for each in detail.changes
    } == {
        (catalog.FIXED.name, "fix", day),
        (catalog.REGRESSED.name, "regression", day),
    }


@pytest.mark.parametrize("hour_rows", [server.HOUR_ROWS, 48])
def test_each_gpu_has_figures_of_its_own_however_coarse_the_history(store, monkeypatch, hour_rows):
    monkeypatch.setattr(server, "HOUR_ROWS", hour_rows)
    server.load_fleet(store, 48)
    selection = Selection(workflow=catalog.IDLE_RANKS.name)
    with store.read() as connection:
        for listed in list_jobs(connection, selection, Period()).rows:
            job = describe_job(connection, ADMIN, Selection(job=listed.job))
            assert [gpu.never_used for gpu in job.gpus] == [False] * 4 + [True] * 12
            assert [gpu.gpu_hours for gpu in job.gpus] == pytest.approx([listed.gpu_hours / 16] * 16)
            held = describe_workflow(connection, Selection(job=listed.job), Period()).series
            assert [point.gpus for point in held] == pytest.approx([16] * len(held))
