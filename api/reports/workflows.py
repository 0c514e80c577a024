"""Describes one workflow or job in detail: its figures, its time series and a comparison of two periods."""

from typing import Any

from ...core.answers.usage import Comparison, Dated, Figures, Point, WorkflowDetail, figures
from ...core.answers.waste import Recoverable
from ...core.errors import BadInput
from ...core.figures.metrics import NAMES, Totals
from ...core.figures.verdicts import judge
from ...core.times import MINUTE, to_datetime
from ..store.db.database import Connection
from ..store.rollups.periods import Period
from ..store.usage.job_gpus import gpus_of_jobs
from ..store.usage.jobs import sightings
from ..store.usage.labels import read_rules
from ..store.usage.sums import Selection, totals_by
from .job_load import find_starvation, input_output, mean_figures
from .recovery.accounts import Books
from .recovery.advice import advise
from .recovery.causes import explain
from .recovery.changes import find_changes, saving_between
from .selections import SeriesPlan, plan_series, require_known

MOST_JOBS_ADVISED_ON = 500  # past which advice that needs every job's GPUs is left out
_LISTED_LABELS = ("user", "team", "package", "model", "source", "origin", "shared")


def describe_workflow(connection: Connection, selection: Selection, period: Period) -> WorkflowDetail:
    """Work out a workflow's figures, time series and likely cause of starvation. An unknown one is refused."""
    plan = plan_series(connection, selection, period)
    points = totals_by(connection, selection, plan.covered, ["t"], width=len(NAMES), step=plan.step)
    whole = Totals(len(NAMES))
    for totals in points.values():
        whole.merge(totals)
    labels = _label_values(connection, selection, plan.covered)
    underfed = judge(whole) == "underfed"
    rules = read_rules(connection)
    account = Books(connection, rules, selection, plan.covered).total()
    finding = explain(connection, selection, plan.covered, account)
    seen = sightings(connection, selection, plan.covered, MOST_JOBS_ADVISED_ON + 1)
    gpus = (
        gpus_of_jobs(connection, {(each.labels, each.job) for each in seen})
        if len(seen) <= MOST_JOBS_ADVISED_ON
        else []
    )
    return WorkflowDetail(
        **figures(whole),
        **period.dates(),
        name=selection.workflow or "",
        users=labels["user"],
        teams=labels["team"],
        packages=labels["package"],
        models=labels["model"],
        shared=bool(labels["shared"]),
        sources=labels["source"],
        origins=labels["origin"],
        means=mean_figures(whole),
        io=input_output(whole),
        likely_cause=find_starvation(connection, selection, plan.covered, whole) if underfed else None,
        waste=Recoverable(**account.figures()),
        currency=rules.currency,
        cause=finding.cause if finding else None,
        action=finding.action if finding else None,
        advice=advise(connection, rules, selection, plan.ran, whole, gpus),
        changes=find_changes(connection, rules, selection, plan.ran, [selection.workflow or ""]),
        step_s=plan.step,
        series=[_point(t, totals, plan) for (t,), totals in sorted(points.items())],
    )


def _label_values(connection: Connection, selection: Selection, period: Period) -> dict[str, list[Any]]:
    """List the values that each label had in the period, without empty ones."""
    combinations = totals_by(connection, selection, period, _LISTED_LABELS)
    return {
        label: sorted({values[index] for values in combinations if values[index]})
        for index, label in enumerate(_LISTED_LABELS)
    }


def _point(t: int, totals: Totals, plan: SeriesPlan) -> Point:
    # A step in which the workflow began or ended counts only for the time that it ran.
    ran_s = max(MINUTE, min(t + plan.step, plan.ran.end) - max(t, plan.ran.start))
    return Point(
        **figures(totals), time=to_datetime(t), gpus=totals.gpu_us / 1e6 / ran_s, means=mean_figures(totals)
    )


def compare(connection: Connection, selection: Selection, before: Period, after: Period) -> Comparison:
    """Set a workflow's figures in two periods side by side. An unknown one is refused."""
    ran = require_known(connection, selection)
    if after.start < before.end:
        raise BadInput(
            "the second period starts before the first one ends", "start it at the change or later"
        )
    sides, origins = [], set()
    for period in (before, after):
        whole = Totals()
        for (origin,), totals in totals_by(connection, selection, period, ["origin"]).items():
            whole.merge(totals)
            origins.add(origin)
        sides.append(figures(whole))
    old, new = sides
    return Comparison(
        name=selection.workflow or "",
        before_period=Dated(**before.dates()),
        after_period=Dated(**after.dates()),
        before=Figures(**old),
        after=Figures(**new),
        change={
            key: None if None in (old[key], new[key]) else new[key] - old[key]
            for key in old
            if key != "verdict"
        },
        saving=saving_between(connection, read_rules(connection), selection, before, after, ran),
        origins=sorted(origins),
    )
