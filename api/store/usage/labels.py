"""Label sets: the names that sums are filed under, and the operator's rules that rewrite them."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import sqlalchemy as sa

from ....core.records import Owner
from ....core.rules import Rules
from ....core.wire.batch import Charge, Origin
from ..db.database import Store, content_id, fetch_all, lock, once_for_a_read
from ..db.state import read_state, write_state
from ..db.upsert import GREATEST, LEAST, REPLACE, upsert
from .revisions import stamp_labels
from .tables import jobs, labelsets

_RULES = "rules"
_IDS_PER_QUERY = 5000


class Labels(NamedTuple):
    """A label set as it was reported, before any rule. Its id is a hash of the fields in this order."""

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


class _LabelsRow(NamedTuple):
    id: int
    cluster: str
    workflow: str
    user: str
    team: str
    package: str
    model: str
    source: str
    cause: str
    origin: str
    max_warps: int
    shared: int
    reported_workflow: str
    reported_team: str

    def under(self, rules: Rules) -> "_LabelsRow":
        workflow, team = rules.workflow(self.reported_workflow), rules.team(self.user, self.reported_team)
        return self._replace(workflow=workflow, team=team)


_IDS = sa.select(labelsets.c.id)
_ROWS = sa.select(*labelsets.c[_LabelsRow._fields])
_RULED = {"workflow": REPLACE, "team": REPLACE}


class _JobRow(NamedTuple):
    labels: int
    job: int
    first_seen: int
    last_seen: int
    name: str
    alias: str
    scheduler: str


def labels_of_owner(owner: Owner, origin: Origin) -> Labels:
    """Give the label set for figures that belong to no GPU."""
    return Labels(owner.cluster, owner.workflow, owner.user, owner.team, owner.package, origin=origin)


def labels_of(charge: Charge, origin: Origin) -> Labels:
    owner = charge.owner
    names = owner.cluster, owner.workflow, owner.user, owner.team, owner.package
    return Labels(
        *names, charge.model, charge.source, charge.cause, origin, charge.max_warps, int(charge.shared)
    )


@lru_cache(maxsize=1 << 16)
def labels_id(labels: Labels) -> int:
    return content_id(*labels)


@lru_cache(maxsize=1 << 16)
def job_id(owner: Owner) -> int:
    return content_id(owner.cluster, owner.job, owner.user) if owner.job else 0


def store_labels(connection: sa.Connection, wanted: Iterable[Labels]) -> None:
    """Add the label sets that are new, with the operator's rules applied."""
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
        rows = (
            _LabelsRow(id_, *each, each.workflow, each.team).under(rules) for id_, each in missing.items()
        )
        upsert(connection, labelsets, rows)


class JobSightings:
    """When each job was seen under each label set."""

    def __init__(self) -> None:
        self._rows: dict[tuple[int, int], _JobRow] = {}

    def add(self, labels: int, owner: Owner, first: int, last: int) -> None:
        key = (labels, job_id(owner))
        if (row := self._rows.get(key)) is None:
            self._rows[key] = _JobRow(*key, first, last, owner.job, owner.alias, owner.scheduler)
        elif first < row.first_seen or last > row.last_seen:
            self._rows[key] = row._replace(
                first_seen=min(row.first_seen, first), last_seen=max(row.last_seen, last)
            )

    def store(self, connection: sa.Connection) -> None:
        merge = {"first_seen": LEAST, "last_seen": GREATEST, "alias": GREATEST}
        upsert(connection, jobs, self._rows.values(), merge)


@once_for_a_read
def read_rules(connection: sa.Connection) -> Rules:
    return read_state(connection, _RULES, Rules())


class _Relabelling(NamedTuple):
    """What new rules change in the label sets that were stored at one moment."""

    old_rules: Rules
    seen: set[int]
    changed: list[_LabelsRow]


def set_rules(store: Store, rules: Rules) -> None:
    """Replace the rules and apply them to all history. The reported names stay, so this can be undone.

    Names are matched before the transaction begins, so that ingest goes on.
    """
    rules.check()
    with store.read() as connection:
        relabelling = _relabelling(connection, rules)
    with store.write() as connection:
        _replace_rules(connection, rules, relabelling)


def _replace_rules(connection: sa.Connection, rules: Rules, relabelling: _Relabelling) -> None:
    lock(connection, ["setting rules"])
    if relabelling.old_rules != read_rules(connection):
        relabelling = _relabelling(connection, rules)
    upsert(connection, labelsets, relabelling.changed, _RULED)
    # Only from here on does ingest wait, while the label sets that it added meanwhile catch up.
    lock(connection, [_RULES])
    write_state(connection, _RULES, rules)
    added = [id_ for (id_,) in fetch_all(connection, _IDS) if id_ not in relabelling.seen]
    for start in range(0, len(added), _IDS_PER_QUERY):
        rows = connection.execute(_ROWS.where(labelsets.c.id.in_(added[start : start + _IDS_PER_QUERY])))
        upsert(connection, labelsets, [_LabelsRow._make(row).under(rules) for row in rows], _RULED)
    stamp_labels(connection)


def _relabelling(connection: sa.Connection, rules: Rules) -> _Relabelling:
    found = _Relabelling(read_rules(connection), set(), [])
    for row in map(_LabelsRow._make, connection.execute(_ROWS.execution_options(yield_per=_IDS_PER_QUERY))):
        found.seen.add(row.id)
        if (ruled := row.under(rules)) != row:
            found.changed.append(ruled)
    return found
