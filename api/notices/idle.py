"""Drafts the notices about running jobs whose GPUs have long been unused or hung."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ...core import display
from ...core.answers.waste_notes import recoverable_sentence
from ...core.rules import Rules
from ...core.settings import Settings
from ...core.text import natural_order
from ...core.times import DAY, HOUR, MINUTE
from ..access import ADMIN
from ..reports.recovery.job import describe_job
from ..store.db.database import Connection
from ..store.notices.outbox import Details, Draft, Filed, owner_of, read_since
from ..store.notices.recent_gpus import RecentGpu
from ..store.usage.sums import Selection
from . import wording
from .running import RunningJob

# The most messages to one owner in each length of time, as an array's tasks fall idle one by one.
MOST_MESSAGES = {HOUR: 2, DAY: 4}


def idle_topic(job: RunningJob) -> str:
    return f"idle {job.key}"


def draft_idle(
    connection: Connection,
    settings: Settings,
    rules: Rules,
    jobs: Sequence[RunningJob],
    filed: Mapping[str, Filed],
    now: int,
) -> Iterator[Draft]:
    """Draft one message for each owner, about the jobs that no notice has named yet."""
    by_owner: dict[tuple[str, str], list[RunningJob]] = defaultdict(list)
    for job in jobs:
        if not job.exempt and idle_topic(job) not in filed and _idle_gpus(job, settings):
            by_owner[owner_of(job.names.user, job.names.team)].append(job)
    resting = _owners_at_their_limit(connection, now) if by_owner else set()
    for owner, own in by_owner.items():
        if owner in resting or not any(owner):
            continue
        own.sort(key=lambda job: (-len(_idle_gpus(job, settings)), natural_order(job.names.name)))
        user, team = own[0].names.user, own[0].names.team
        idle = [gpu for job in own for gpu in _idle_gpus(job, settings)]
        gpus, count = display.counted(len(idle), "GPU"), display.counted(len(own), "running job")
        yield Draft(
            kind="now",
            user=user,
            team=team,
            subject=f"{gpus} {_state(idle)} in {count}",
            body=wording.text_of(
                wording.greeting(user, team),
                *(_describe(connection, settings, rules, job) for job in own[: wording.MOST_JOBS]),
                wording.the_rest([job.names for job in own]),
                wording.way_out(settings, user),
            ),
            topics=[idle_topic(job) for job in own],
            details=Details(workflows=sorted({job.names.workflow for job in own})),
        )


def _idle_gpus(job: RunningJob, settings: Settings) -> list[RecentGpu]:
    return [gpu for gpu in job.gpus if gpu.idle_s >= max(MINUTE, settings.notify_after)]


def _owners_at_their_limit(connection: Connection, now: int) -> set[tuple[str, str]]:
    sent = [each for each in read_since(connection, now - DAY) if (each.kind, each.state) == ("now", "sent")]
    resting = set()
    for length_s, most in MOST_MESSAGES.items():
        counts = Counter(owner_of(each.user, each.team) for each in sent if each.attempted > now - length_s)
        resting |= {owner for owner, count in counts.items() if count >= most}
    return resting


def _state(idle: Sequence[RecentGpu]) -> str:
    hung = [gpu.last_hung > gpu.last_active for gpu in idle]
    return "hung" if all(hung) else "unused or hung" if any(hung) else "unused"


def _describe(connection: Connection, settings: Settings, rules: Rules, job: RunningJob) -> list[str]:
    names, idle = job.names, _idle_gpus(job, settings)
    held = len(job.gpus) + job.unheard
    which = "Its GPU" if held == 1 else f"{len(idle)} of its {held} GPUs"
    verb = "has" if len(idle) == 1 else "have"
    lines = [f"{which} {verb} been {_state(idle)} for at least {display.duration(settings.notify_after)}."]
    detail = None
    if names.job:
        detail = describe_job(
            connection, ADMIN, Selection(job=names.own_id, user=names.user, cluster=names.cluster)
        )
        lines.append(f"So far, {recoverable_sentence(detail, rules.currency)}")
    # What the job lost most to over its life may not be what is wrong now.
    if _state(idle) != "unused":
        lines.append("Look for a hang: the GPUs read as busy, but move no data.")
    elif len(idle) == held:
        lines.append("Release the GPUs while nothing runs on them.")
    elif detail and detail.cause == "idle_gpus":
        lines.append(f"{detail.action}.")
    else:
        lines.append("Give every GPU work, or release those that have none.")
    lines.append(wording.where_to_look(settings, names.workflow, names.user, names.own_id, names.cluster))
    return [wording.job_title(names), *(f"  {line}" for line in lines)]
