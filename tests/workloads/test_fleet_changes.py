"""Fixes and regressions that are planted in a simulated fleet are found, and nothing else is."""

from random import Random

import pytest

from warpwatch.api.reports.recovery.changes import find_changes
from warpwatch.api.store.rollups.periods import Period
from warpwatch.api.store.usage.sums import Selection
from warpwatch.cli.demo.history import load_history
from warpwatch.core.times import DAY, HOUR, MINUTE, to_datetime
from warpwatch.workloads.fleet import Fleet, catalog
from warpwatch.workloads.fleet.catalog import HEALTHY, IDLE, SLOW_DISK, SLOW_LOADER, TENSOR_BOUND
from warpwatch.workloads.fleet.hardware import A100, H100, L40S, PRICES, V100, Block

DAYS = 40
# Each workflow's fields, and what its change is.
PLANTED = {
    "fed": ({"profile": SLOW_LOADER, "changes_to": HEALTHY}, "fix"),
    "starved": ({"profile": HEALTHY, "changes_to": SLOW_DISK}, "regression"),
    "forgotten": ({"profile": HEALTHY, "changes_to": IDLE}, "regression"),
    "a-little-better": ({"profile": SLOW_DISK, "changes_to": SLOW_LOADER}, "fix"),
    "more-flops": ({"profile": HEALTHY, "changes_to": TENSOR_BOUND}, "fix"),
    "noisy-and-fed": ({"profile": SLOW_DISK, "changes_to": HEALTHY, "noise": 0.4}, "fix"),
}
UNCHANGED = {
    "steady": {"profile": SLOW_LOADER},
    "noisy": {"profile": SLOW_LOADER, "noise": 0.9},
    "noisy-by-the-day": {"profile": TENSOR_BOUND, "noise": 0.7, "hours": 24},
    "hangs": {"profile": HEALTHY, "hung_share": 0.4, "hours": 30},
}


def changes_in(store, seed):
    """Besides the workflows above, queued ones come and go on four GPU models."""
    fields = UNCHANGED | {name: each for name, (each, _) in PLANTED.items()}
    blocks = [Block(H100, (1,), catalog.DETECTION._replace(name=name, **fields[name])) for name in fields]
    blocks += [Block(model, (1,)) for model in (H100, A100, L40S, V100)]
    today = Fleet(1).now // DAY * DAY
    changed_at = today - Random(seed).randrange(5 * 24, (DAYS - 5) * 24) * HOUR
    fleet = Fleet(len(blocks), days=DAYS, now=today, seed=seed, blocks=blocks, changed_at=changed_at)
    load_history(store, fleet, minutes_for=MINUTE)
    names = [*fields, *(workflow.name for workflow in catalog.QUEUED)]
    with store.read() as connection:
        return to_datetime(changed_at).date(), find_changes(connection, PRICES, Selection(), Period(), names)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("seed", range(4))
def test_every_planted_change_is_found_to_within_a_day_and_no_other(store, seed):
    day, changes = changes_in(store, seed)
    assert sorted((change.workflow, change.kind) for change in changes) == sorted(
        (name, kind) for name, (_, kind) in PLANTED.items()
    )
    assert [change for change in changes if abs((change.day - day).days) > 1] == []
