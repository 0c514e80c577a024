"""`warpwatch jobs`"""

from typing import Annotated

from typer import Argument

from ....core import display
from ....core.answers.usage import Job, Jobs
from ... import options
from ...command import CsvFlag, JsonFlag, new_app
from ...connect import connect
from ...render import usage as views
from ...render.terminal import print_table, say

app = new_app()


@app.command()
def jobs(
    name: Annotated[str | None, Argument(metavar="[WORKFLOW]", help="By default every workflow.")] = None,
    since: options.Since = "7d",
    until: options.Until = None,
    workflow: options.Workflow = None,
    job: options.Job = None,
    team: options.Team = None,
    user: options.User = None,
    host: options.Host = None,
    cluster: options.Cluster = None,
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """List jobs, largest first, and say which can be traced now."""
    filters = {
        "workflow": name or workflow,
        "job": job,
        "team": team,
        "user": user,
        "host": host,
        "cluster": cluster,
    }
    with connect() as client:
        answer = client.get(
            "/jobs", Jobs, filters | {"since": since, "until": until, "limit": limit, "offset": offset}
        )
    if views.printed_for_programs(answer, Job, "job", as_json, as_csv):
        return
    when = views.period(answer.since, answer.until)
    if not answer.total:
        say(f"No job matches {when}. `--since all` includes older ones.")
        return
    say(f"Jobs {when}{views.origin_note(origin for row in answer.rows for origin in row.origins)}.")
    say()
    print_table(
        ["JOB", "WORKFLOW", "USER", ">HOSTS", "LAST SEEN", *views.FIGURE_HEADERS], map(_cells, answer.rows)
    )
    views.say_if_more(answer.rows, offset, answer.total)


def _cells(job: Job) -> list[str]:
    seen = (
        "running, traceable" if job.traceable else "running" if job.running else display.moment(job.last_seen)
    )
    names = [(job.alias or job.job) + " (shared GPUs)" * job.shared, job.workflow, job.user or display.DASH]
    return [*names, str(len(job.hosts)), seen, *views.figure_cells(job)]
