"""Works out when a selection ran and which step suits its charts, and refuses one that is unknown."""

from typing import NamedTuple

from msgspec.structs import asdict

from ...core.errors import NotFound
from ...core.text import did_you_mean
from ...core.times import DAY, HOUR, MINUTE, WEEK
from ..store.db.database import Connection
from ..store.rollups.periods import Period, read_horizon
from ..store.traces.targets import live_workflows
from ..store.usage.jobs import first_to_last_seen
from ..store.usage.names import stored_workflows
from ..store.usage.sums import Selection

_MOST_SUGGESTED_FROM = 20_000
_LONGEST_PERIOD_BY_STEP = {MINUTE: 6 * HOUR, HOUR: 32 * DAY, DAY: 1000 * DAY}


class SeriesPlan(NamedTuple):
    step: int
    ran: Period  # the part of the period in which the selection ran
    covered: Period  # the same, widened to whole steps as far as the period allows


def require_known(connection: Connection, selection: Selection) -> Period:
    """Return the time from the selection's first sight to its last. Raise `NotFound` if it was never seen."""
    lifetime = first_to_last_seen(connection, selection)
    if lifetime is None:
        raise _not_found(connection, selection)
    return lifetime


def require_known_if_named(connection: Connection, selection: Selection) -> None:
    """Refuse a workflow or job that was never seen. Other filters may simply match nothing."""
    if selection.workflow is not None or selection.job is not None:
        require_known(connection, selection)


def plan_series(connection: Connection, selection: Selection, period: Period) -> SeriesPlan:
    """Choose the finest step that suits the part of the period in which the selection ran."""
    lifetime = require_known(connection, selection)
    start, end = max(period.start, lifetime.start), min(period.end, lifetime.end)
    finest = read_horizon(connection).finest_at(start)
    fitting = (step for step, longest in _LONGEST_PERIOD_BY_STEP.items() if end - start <= longest)
    step = next((step for step in fitting if step >= finest), WEEK)
    covered = Period(max(period.start, start - start % step), min(period.end, end + -end % step))
    return SeriesPlan(step, Period(start, end), covered)


def _not_found(connection: Connection, selection: Selection) -> NotFound:
    names = {*stored_workflows(connection, _MOST_SUGGESTED_FROM), *live_workflows(connection)}
    if selection.workflow is None or selection.workflow in names:
        given = ", ".join(f"{key} {value!r}" for key, value in asdict(selection).items() if value is not None)
        return NotFound(f"no job matches {given}", "`warpwatch jobs --since all` lists them")
    remedy = did_you_mean(selection.workflow, names) or "`warpwatch top --all --since all` lists them"
    return NotFound(f"there is no workflow {selection.workflow!r}", remedy)
