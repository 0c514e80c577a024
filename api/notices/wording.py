"""Words what several kinds of notice share: names, links, a trace's diagnosis and the way out."""

import shlex
from collections.abc import Sequence
from urllib.parse import urlencode

from ...core import display
from ...core.settings import Settings
from ...core.text import printable
from ..access import ADMIN
from ..reports.traces import list_traces, read_trace
from ..store.db.database import Connection
from ..store.notices.recent_gpus import JobLabels
from ..store.rollups.periods import Period

MOST_JOBS = 10
MOST_NAMED = 200
_TRACES_LOOKED_AT = 10


def text_of(*paragraphs: Sequence[str]) -> str:
    """Join paragraphs of lines. No name can start a line of its own."""
    kept = ("\n".join(printable(line) for line in lines if line) for lines in paragraphs)
    return "\n\n".join(filter(None, kept)) + "\n"


def greeting(user: str, team: str) -> list[str]:
    """Name the owner, since several may share an address."""
    return [f"For {user}:" if user else f"For the team {team}:"]


def job_title(job: JobLabels) -> str:
    title = f"Job {job.alias or job.name} ({job.workflow})" if job.job else f"Workflow {job.workflow}"
    return f"{title} on {job.cluster}" if job.cluster else title


def the_rest(jobs: Sequence[JobLabels]) -> list[str]:
    """Name the jobs that a message has no room to describe."""
    rest = [job.alias or job.name or job.workflow for job in jobs[MOST_JOBS:]]
    named = ", ".join(rest[:MOST_NAMED]) + ", …" * (len(rest) > MOST_NAMED)
    return [f"And {display.counted(len(rest), 'more job')}: {named}"] if rest else []


def link(settings: Settings, path: str, **names: str | None) -> str:
    """Give a page's address, or "" if the server's is not known."""
    query = urlencode({name: value for name, value in names.items() if value})
    return settings.public_url and f"{settings.public_url.rstrip('/')}{path}?{query}".rstrip("?")


def command(*words: str, **options: str) -> str:
    """Write a command that is safe to paste into a shell."""
    flags = [word for name, value in options.items() if value for word in (f"--{name}", value)]
    return shlex.join(["warpwatch", *words, *flags])


def where_to_look(settings: Settings, workflow: str, user: str, job: str = "", cluster: str = "") -> str:
    """Give the page of a job or a workflow, or without `public_url`, the command that shows it."""
    if job:
        page = link(settings, "/job", job=job, cluster=cluster, user=user)
        return page or command("job", job, cluster=cluster)
    return link(settings, "/workflow", workflow=workflow, user=user) or command(
        "workflow", workflow, user=user
    )


def way_out(settings: Settings, user: str) -> list[str]:
    """Say how to stop notices about work that is meant to be as it is."""
    if not (user and settings.owner_exempt_days):
        return ["If this is intended, ask the operator for an exemption."]
    return [
        f"If this is intended, exempt it for up to {display.counted(settings.owner_exempt_days, 'day')}:",
        "  warpwatch exempt add --job ID --until 1d --reason TEXT   (or --workflow NAME)",
        (page := link(settings, "/notices")) and f"  {page}",
    ]


def diagnosis_lines(
    connection: Connection, settings: Settings, workflow: str, user: str, *, sole_owner: bool
) -> list[str]:
    """Give the cause and the fix from the latest trace of an owner's workflow, if it found any.

    A trace that an admin uploaded names no user, so it counts only if nobody else runs the workflow.
    """
    whose = None if sole_owner else user
    traces = list_traces(connection, ADMIN, Period(), workflow=workflow, user=whose, limit=_TRACES_LOOKED_AT)
    for each in traces.rows if user or sole_owner else ():
        if each.verdict and each.origin != "simulated" and each.user in (user, None):
            report = read_trace(connection, ADMIN, each.id).report
            if not (report and report.findings):
                return []
            page = link(settings, f"/traces/{each.id}") or command("traces", "show", each.id)
            return [
                f"Its trace of {display.moment(each.created)} UTC says: {report.summary}",
                f"Fix: {report.findings[0].fix}",
                *[page] * (each.user == user),
            ]
    return []
