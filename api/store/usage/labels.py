"""Label sets: the names that sums are filed under, and the operator's rules that rewrite them."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import sqlalchemy as sa

from ....core.records import Owner
from ....core.rules import Rules
from ....core.wire.batch import Origin
from ..db.database import content_id, lock
from ..db.state import read_state, write_state
from ..db.upsert import GREATEST, LEAST, REPLACE, upsert
from .tables import jobs, labelsets

_RULES = "rules"
_IDS_PER_QUERY = 5000


class Labels(NamedTuple):
    """As reported, before any rule. The order is that of the table's columns."""

    cluster: str
    workflow: str
    user: str
    team: str
    package: str
    model: str = ""
    source: str = ""
    cause: str = ""
    origin: Origin = "live"
    max_warps: int = 0
    shared: int = 0


def owner_names(owner: Owner) -> tuple[str, str, str, str, str]:
    """The first fields of `Labels`."""
    return owner.cluster, owner.workflow, owner.user, owner.team, owner.package


@lru_cache(maxsize=1 << 16)
def labels_id(labels: Labels) -> int:
    return content_id(*labels)


@lru_cache(maxsize=1 << 16)
def job_id(owner: Owner) -> int:
    return content_id(owner.cluster, owner.job, owner.user) if owner.job else 0


def store_labels(connection: sa.Connection, wanted: Iterable[Labels]) -> None:
    missing = {labels_id(labels): labels for labels in wanted}
    ids = list(missing)
    for start in range(0, len(ids), _IDS_PER_QUERY):
        for known in connection.scalars(
            sa.select(labelsets.c.id).where(labelsets.c.id.in_(ids[start:][:_IDS_PER_QUERY]))
        ):
            del missing[known]
    if missing:
        lock(connection, [_RULES], shared=True)
        rules = read_rules(connection)
        upsert(connection, labelsets, (_row(id_, labels, rules) for id_, labels in missing.items()))


def _row(id_: int, labels: Labels, rules: Rules) -> tuple[object, ...]:
    *names, max_warps, shared = labels._replace(
        workflow=rules.workflow(labels.workflow), team=rules.team(labels.user, labels.team)
    )
    return id_, *names, labels.workflow, labels.team, max_warps, shared


class JobSightings:
    """When each job was seen under each label set."""

    def __init__(self) -> None:
        self._rows: dict[tuple[int, int], list] = {}

    def add(self, labels: int, owner: Owner, first: int, last: int) -> None:
        key = (labels, job_id(owner))
        row = self._rows.setdefault(key, [*key, first, last, owner.job, owner.alias, owner.scheduler])
        row[2:4] = min(row[2], first), max(row[3], last)

    def store(self, connection: sa.Connection) -> None:
        merge = {"first_seen": LEAST, "last_seen": GREATEST, "alias": GREATEST}
        upsert(connection, jobs, self._rows.values(), merge)


def read_rules(connection: sa.Connection) -> Rules:
    return read_state(connection, _RULES, Rules())


def write_rules(connection: sa.Connection, rules: Rules) -> None:
    """Replace the rules and apply them to all history. The reported names stay, so this can be undone."""
    rules.check()
    lock(connection, [_RULES])
    write_state(connection, _RULES, rules)
    changed = []
    for row in connection.execute(labelsets.select()).all():
        workflow, team = rules.workflow(row.reported_workflow), rules.team(row.user, row.reported_team)
        if (workflow, team) != (row.workflow, row.team):
            changed.append((row.id, row.cluster, workflow, row.user, team, *row[5:]))
    upsert(connection, labelsets, changed, {"workflow": REPLACE, "team": REPLACE})
