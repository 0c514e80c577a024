"""Names the main cause of recoverable hours, and the one thing to do about it."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence, Set
from operator import attrgetter
from typing import NamedTuple

from ....core.answers.waste import WasteCause
from ....core.figures.metrics import US_PER_HOUR
from ....core.figures.verdicts import is_mainly_hung
from ....core.intervals import merged
from ....core.times import DAY, MINUTE
from ...store.db.database import Connection
from ...store.rollups.periods import Period
from ...store.usage.job_gpus import JobGpu, gpus_of_jobs, most_unused_jobs
from ...store.usage.judging import unjudged_before
from ...store.usage.labels import read_rules
from ...store.usage.sums import Among, Selection, within_data
from ..selections import require_known
from .accounts import Account, Books
from .changes import find_changes
from .quiet_hours import find_quiet_hours

# What is recoverable has a cause from five minutes and a tenth of the time held, or from 100 hours and a hundredth.
LEAST_US, LEAST_SHARE = 5 * MINUTE * 1_000_000, 0.1
LARGE_US, LEAST_SHARE_OF_LARGE = 100 * US_PER_HOUR, 0.01
JOBS_LOOKED_AT = 8  # of each user's workflow, to tell why its GPUs were unused
_MOST_JOBS = 0.75  # of an owner's time, which must be able to look like one job for its size to be advised
_THROUGHOUT = 0.9
_READ_WITHIN_S = 31 * DAY  # last month's report must not ask for a fix that has been made since


class Finding(NamedTuple):
    cause: WasteCause | None  # None once it has been fixed
    action: str


_UNEVEN = Finding("idle_gpus", "Give every GPU work: some sat unused while the others ran")


def is_mainly_unused(account: Account) -> bool:
    """Say whether the cause depends on which of its jobs' GPUs were unused."""
    return account.unused_us >= account.spare_us and not is_mainly_hung(account.hung_us, account.unused_us)


def is_sliver(account: Account) -> bool:
    """Say whether so little is recoverable that a healthy job's start, checkpoints and end would explain it."""
    return account.recoverable_us < max(
        LEAST_US, LEAST_SHARE_OF_LARGE * account.gpu_us, min(LEAST_SHARE * account.gpu_us, LARGE_US)
    )


def explain(connection: Connection, selection: Selection, period: Period, account: Account) -> Finding | None:
    """Explain one workflow's or job's account, or return None if it is a sliver."""
    if is_sliver(account):
        return None
    # One user's fix says nothing of another's work under the same name.
    owners = _wasteful(connection, selection, period)
    if owners and (fixes := lasting_fixes(connection, selection, period, owners)).keys() == owners:
        return max(fixes.values())
    workflows = [selection.workflow] if selection.workflow and is_mainly_unused(account) else []
    keys = most_unused_jobs(connection, selection, period, workflows, JOBS_LOOKED_AT)
    finding = main_cause(account, held_in(connection, period, keys), account.unused_us / account.gpu_us)
    return with_quiet_hours(connection, selection, period, finding)


def _wasteful(connection: Connection, selection: Selection, period: Period) -> set[tuple[str, str]]:
    """Give each workflow and user that has more than a sliver to recover."""
    accounts = Books(connection, read_rules(connection), selection, period).by_names("workflow", "user")
    return {owner for owner, account in accounts.items() if not is_sliver(account)}


def lasting_fixes(
    connection: Connection, selection: Selection, period: Period, owners: Set[tuple[str, str]]
) -> dict[tuple[str, str], Finding]:
    """Find the workflows and users, of these, whose last change left them little to recover."""
    if not owners or selection.job:
        return {}
    stored = within_data(connection, Period(period.start, period.end - period.end % DAY + _READ_WITHIN_S))
    # Most still waste time on the last two days, which is much quicker to tell.
    last_day = (min(stored.end, int(time.time())) - 1) // DAY * DAY
    lately = Period(max(stored.start, last_day - DAY), stored.end)
    owners = owners - _wasteful(connection, Among.of(selection, {name for name, _ in owners}), lately)
    workflows = {name for name, _ in owners}
    changes = find_changes(connection, read_rules(connection), selection, stored, workflows) if owners else []
    latest = {
        (each.workflow, each.user or ""): each
        for each in sorted(changes, key=attrgetter("day"))
        if each.figure == "recoverable_share"
    }
    return {
        owner: Finding(None, f"Fixed on {change.day}")
        for owner, change in latest.items()
        if owner in owners and change.kind == "fix" and change.after < LEAST_SHARE
    }


def with_quiet_hours(
    connection: Connection, selection: Selection, period: Period, finding: Finding
) -> Finding:
    """Where some GPUs rest at the same hours each day, say so: they need no more work, but to be let go."""
    if finding != _UNEVEN:
        return finding
    life = require_known(connection, selection)
    ran = Period(max(period.start, life.start), min(period.end, life.end))
    quiet = find_quiet_hours(connection, read_rules(connection), selection, ran)
    return Finding(finding.cause, quiet.action) if quiet else finding


def held_in(connection: Connection, period: Period, keys: Collection[tuple[int, int]]) -> list[JobGpu]:
    """Read the GPUs that these jobs held in a period, but none of a job whose start is yet to be judged."""
    gpus = gpus_of_jobs(connection, keys)
    if gpus and (before := unjudged_before(connection)):
        unjudged = {(gpu.workflow, gpu.job) for gpu in gpus if gpu.first_seen < before + DAY}
        gpus = [gpu for gpu in gpus if (gpu.workflow, gpu.job) not in unjudged]
    return [gpu for gpu in gpus if gpu.first_seen < period.end and gpu.last_seen > period.start]


def main_cause(account: Account, gpus: Sequence[JobGpu], unused_share: float) -> Finding:
    """Explain an account that has recoverable time.

    `gpus` are those of one owner's jobs with the most unused time, and the share is of all that owner's time.
    """
    if is_mainly_unused(account):
        return _why_unused(gpus, unused_share)
    if (
        is_mainly_hung(account.hung_us, account.unused_us)
        and account.hung_us + account.unused_us >= account.spare_us
    ):
        return Finding(
            "hung", "Look for a hang or a long wait for another rank: GPUs were busy and moved no data"
        )
    return Finding("underfed", "Trace it to see what keeps its GPUs waiting")


def _why_unused(gpus: Sequence[JobGpu], unused_share: float) -> Finding:
    runs = list(runs_of(gpus))
    some_us = [_unused_while_others_work(run) for run in runs]
    if 2 * sum(some_us) <= sum(gpu.totals.judged.unused_us for gpu in gpus):
        return Finding("idle_job", "Release the GPUs while nothing runs on them")
    run = runs[some_us.index(max(some_us))]
    if spare := never_used(run):
        used = len(run) - len(spare)
        if unused_share < _MOST_JOBS * len(spare) / len(run):
            return Finding(
                "idle_gpus", f"Check what each job requests: one used only {used} of its {len(run)} GPUs"
            )
        return Finding("idle_gpus", f"Request {used} GPU{'s' * (used != 1)}, not {len(run)}")
    return _UNEVEN


def runs_of(gpus: Sequence[JobGpu]) -> Iterator[list[JobGpu]]:
    """Group the GPUs that a job held together. A requeued job, or work with no job id, may have several runs."""
    jobs: dict[tuple[str, str, int], list[JobGpu]] = defaultdict(list)
    for gpu in gpus:
        jobs[gpu.workflow, gpu.user, gpu.job].append(gpu)
    for own in jobs.values():
        # Runs that only touch share the minute in which one ends and the next begins.
        for start, end in merged((gpu.first_seen, max(gpu.first_seen, gpu.last_seen - 61)) for gpu in own):
            yield [gpu for gpu in own if start <= gpu.first_seen <= end]


def _unused_while_others_work(run: Sequence[JobGpu]) -> float:
    """All of a run's GPUs can have been unused together only for as long as its busiest one was."""
    held = [gpu.totals for gpu in run if gpu.totals.gpu_us]
    if not any(gpu.shared for gpu in run) and _THROUGHOUT * sum(each.gpu_us for each in held) <= _length_us(
        run
    ):
        return 0  # one GPU after another
    together = min((totals.judged.unused_us / totals.gpu_us for totals in held), default=0)
    return sum(totals.judged.unused_us - together * totals.gpu_us for totals in held)


def never_used(run: Sequence[JobGpu]) -> list[JobGpu]:
    """List the GPUs that a run could have done without: those unused throughout, while its others got work done."""
    spare = [gpu for gpu in run if gpu.first_used is None]
    others = [gpu.totals.judged for gpu in run if gpu.first_used is not None]
    worked = sum(each.working_us + each.underfed_us - each.hung_us for each in others) > 0
    return spare if worked and held_together(run) else []


def held_together(run: Sequence[JobGpu]) -> bool:
    """Say whether a run had each of its GPUs all along. If not, it may be several runs that came back to one GPU."""
    least_us = _THROUGHOUT * (_length_us(run) - 2 * MINUTE * 1e6)  # its ends are whole minutes
    return all(gpu.gpu and not gpu.shared and gpu.totals.gpu_us >= least_us for gpu in run)


def _length_us(run: Sequence[JobGpu]) -> float:
    return (max(gpu.last_seen for gpu in run) - min(gpu.first_seen for gpu in run)) * 1e6
