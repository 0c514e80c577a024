"""Names the main cause of recoverable hours, and the one thing to do about it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....core.answers.waste import WasteCause
from ....core.figures.verdicts import is_mainly_hung
from ....core.intervals import merged
from ...store.db.database import Connection
from ...store.rollups.periods import Period
from ...store.usage.job_gpus import JobGpu, gpus_of_jobs, most_unused_jobs
from ...store.usage.sums import Selection
from .accounts import Account

JOBS_LOOKED_AT = 8  # of each user's workflow, to tell why its GPUs were unused


class Finding(NamedTuple):
    cause: WasteCause
    action: str


def is_mainly_unused(account: Account) -> bool:
    """Say whether the cause depends on which of its jobs' GPUs were unused."""
    return account.unused_us >= account.spare_us and not is_mainly_hung(account.hung_us, account.unused_us)


def explain(connection: Connection, selection: Selection, period: Period, account: Account) -> Finding | None:
    """Explain one workflow's account, or return None if nothing in it is recoverable."""
    if not account.recoverable_us:
        return None
    workflows = [selection.workflow] if selection.workflow and is_mainly_unused(account) else []
    return main_cause(
        account,
        gpus_of_jobs(connection, most_unused_jobs(connection, selection, period, workflows, JOBS_LOOKED_AT)),
    )


def main_cause(account: Account, gpus: Sequence[JobGpu]) -> Finding:
    """Explain an account that has recoverable time. `gpus` are those of its jobs with the most unused time."""
    if is_mainly_unused(account):
        return _why_unused(gpus)
    if (
        is_mainly_hung(account.hung_us, account.unused_us)
        and account.hung_us + account.unused_us >= account.spare_us
    ):
        return Finding(
            "hung", "Look for a hang or a long wait for another rank: GPUs were busy and moved no data"
        )
    return Finding("underfed", "Trace it to see what keeps its GPUs waiting")


def _why_unused(gpus: Sequence[JobGpu]) -> Finding:
    runs = list(runs_of(gpus))
    some_us = [_unused_while_others_work(run) for run in runs]
    if 2 * sum(some_us) <= sum(gpu.totals.judged.unused_us for gpu in gpus):
        return Finding("idle_job", "Release the GPUs while nothing runs on them")
    run = runs[some_us.index(max(some_us))]
    if spare := never_used(run):
        used = len(run) - len(spare)
        return Finding("idle_gpus", f"Request {used} GPU{'s' * (used != 1)}, not {len(run)}")
    return Finding("idle_gpus", "Give every GPU work: some sat unused while the others ran")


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
    together = min((totals.judged.unused_us / totals.gpu_us for totals in held), default=0)
    return sum(totals.judged.unused_us - together * totals.gpu_us for totals in held)


def never_used(run: Sequence[JobGpu]) -> list[JobGpu]:
    """List the GPUs that a run could have done without: those unused throughout, while its others got work done."""
    spare = [gpu for gpu in run if gpu.first_used is None]
    others = [gpu.totals.judged for gpu in run if gpu.first_used is not None]
    worked = sum(each.working_us + each.underfed_us - each.hung_us for each in others) > 0
    return spare if worked and all(gpu.gpu for gpu in run) else []
