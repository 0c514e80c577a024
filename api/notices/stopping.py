"""Warns of, and then runs, the operator's command for jobs that stay wholly unused."""

import os
import re
import shlex
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ...core import display
from ...core.errors import BadInput, Unavailable
from ...core.settings import PREFIX, Settings
from ...core.text import printable
from ...core.times import DAY, MINUTE, to_datetime
from ..store.db.database import Connection
from ..store.notices.outbox import Details, Draft, Filed, owner_of, stops_in_last_hour
from ..store.notices.recent_gpus import labels_of_job, recent_gpus
from ..store.rollups.periods import Period
from ..store.usage.job_gpus import gpus_of_jobs
from . import wording
from .idle import idle_topic
from .running import RunningJob

COMMAND_S = 30
LIVE_S = 3 * MINUTE  # the age of a daemon's data past which the job may have resumed unseen
WARNING_LASTS_S = DAY
_PLAIN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.\[\]/-]*")  # never an option, nor a list


def check_stopping(settings: Settings) -> None:
    if settings.stop and not settings.notify:
        raise BadInput("stop is set without notify", "a job's owner must be warned, so set notify too")
    if settings.stop and not MINUTE <= settings.stop_warning < settings.stop_after <= DAY / 2:
        raise BadInput(
            "stop_warning and stop_after do not fit",
            "make the first at least 1m, and the second longer but at most 12h",
        )


def draft_stops(
    connection: Connection,
    settings: Settings,
    jobs: Sequence[RunningJob],
    filed: Mapping[str, Filed],
    now: int,
) -> Iterator[Draft]:
    """Draft the commands whose time has come, and one last warning for each owner whose jobs are next."""
    room = settings.stops_per_hour - stops_in_last_hour(connection, now)
    meant = Counter(  # how many running jobs each id stands for
        (job.names.cluster, id_)
        for job in jobs
        for id_ in {job.names.name, job.names.alias, job.names.alias.partition("_")[0]}
    )
    to_warn: dict[tuple[str, str], list[RunningJob]] = defaultdict(list)
    for job in jobs:
        names, notice, warning = job.names, filed.get(idle_topic(job)), filed.get(f"warning {job.key}")
        noticed = notice and notice.state == "sent" and notice.attempted <= now - MINUTE
        if not noticed or f"stop {job.key}" in filed or meant[names.cluster, names.own_id] > 1:
            continue
        if not _may_stop(job, settings, now):
            continue
        if warning is None:
            if _has_stayed_zero(connection, job, now, settings.stop_after - settings.stop_warning):
                to_warn[owner_of(names.user, names.team)].append(job)
        elif warning.state == "sent" and warning.deadline <= now and room > 0:
            # Any use since the warning was drafted voids it.
            since_warning_s = now - warning.deadline + settings.stop_warning + MINUTE
            if _has_stayed_zero(connection, job, now, max(settings.stop_after, since_warning_s)):
                room -= 1
                yield _stop(settings, job)
    for own in to_warn.values():
        yield _warning(settings, own, now)


def run_command(settings: Settings, details: Details) -> None:
    """Run a cluster's command on one job, or raise `Unavailable`."""
    words = [*settings.stop[details.cluster].command, details.argument]
    without_secrets = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, env=without_secrets, timeout=COMMAND_S
        )
    except OSError as error:
        raise Unavailable(f"the command did not start ({error.strerror})", "check `stop`") from None
    except subprocess.TimeoutExpired:
        raise Unavailable(f"the command did not end within {COMMAND_S} s") from None
    if done.returncode:
        raise Unavailable(f"the command ended with status {done.returncode}", "run it by hand to see why")


def _may_stop(job: RunningJob, settings: Settings, now: int) -> bool:
    names, stop = job.names, settings.stop.get(job.names.cluster)
    if not stop or stop.scheduler != names.scheduler or job.exempt or job.unheard:
        return False
    # A part of a heterogeneous job serves the other parts, and ending its leader ends them all.
    if "+" in names.alias or not _PLAIN_ID.fullmatch(names.own_id):
        return False
    # Until accounting has named an imported job, its id may be that of a whole array.
    if names.reported_workflow == names.name and any(gpu.origin != "live" for gpu in job.gpus):
        return False
    return all(
        gpu.last_nonzero < gpu.last and (gpu.origin != "live" or gpu.last + MINUTE >= now - LIVE_S)
        for gpu in job.gpus
    )


def _has_stayed_zero(connection: Connection, job: RunningJob, now: int, length_s: float) -> bool:
    """Say whether every GPU that the job ever held is its alone, and has read 0 in each minute of this time."""
    end = min(gpu.last for gpu in job.gpus) + MINUTE
    start = int(end - length_s) // MINUTE * MINUTE
    gpus = recent_gpus(connection, Period(start, now - now % MINUTE + MINUTE), [job.names.job])
    ever = gpus_of_jobs(connection, labels_of_job(connection, job.names))
    places = [{(gpu.host, gpu.gpu) for gpu in some} for some in (gpus, ever, job.gpus)]
    zero = all(
        gpu.first == start and not (gpu.missing or gpu.last_nonzero or gpu.shared or gpu.from_file)
        for gpu in gpus
    )
    return zero and places[0] == places[1] == places[2]


def _warning(settings: Settings, jobs: Sequence[RunningJob], now: int) -> Draft:
    deadline = int(now + settings.stop_warning) // MINUTE * MINUTE + MINUTE
    when, names = f"{display.moment(to_datetime(deadline))} UTC", [job.names for job in jobs]
    user, team = names[0].user, names[0].team
    unused = display.duration(settings.stop_after - settings.stop_warning)
    return Draft(
        kind="warning",
        user=user,
        team=team,
        subject=f"Last warning: {display.counted(len(jobs), 'unused job')} will be stopped at {when}",
        body=wording.text_of(
            wording.greeting(user, team),
            [
                f"No GPU of these jobs has been used for at least {unused}.",
                f"Unless one is, they will be stopped at {when}.",
            ],
            [f"  {wording.job_title(each)}" for each in names],
            wording.way_out(settings, user),
        ),
        topics=[f"warning {job.key}" for job in jobs],
        topics_last_s=WARNING_LASTS_S,
        details=Details(deadline=deadline),
    )


def _stop(settings: Settings, job: RunningJob) -> Draft:
    names, argument = job.names, job.names.own_id
    # The command's own arguments may hold secrets.
    program = os.path.basename(settings.stop[names.cluster].command[0])
    return Draft(
        kind="stop",
        user=names.user,
        team=names.team,
        recipient=shlex.join([program, argument]),
        subject=printable(f"Stop: {wording.job_title(names)}"),
        body=f"Its GPUs read 0 for at least {display.duration(settings.stop_after)}, and its owner was warned.\n",
        topics=[f"stop {job.key}"],
        details=Details(cluster=names.cluster, argument=argument),
    )
