"""`warpwatch job` shows how one job did."""

import time
from typing import Annotated

from typer import Argument, Option

from ....core.answers.job import JobDetail
from ....core.errors import NotFound
from ....core.process.client import Client, path_segment
from ....core.times import parse_duration
from ... import options
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render.job import print_job
from ...render.terminal import print_json

ASK_EVERY_S = 2

app = new_app()


@app.command()
def job(
    name: Annotated[str, Argument(metavar="ID", help="Its id or alias, or an array's id.")],
    cluster: options.Cluster = None,
    user: options.User = None,
    wait: Annotated[
        str | None,
        Option(metavar="DURATION", help="Wait up to this long for an ended job's last minute to arrive."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a job over its whole life: each GPU's use, what could be recovered and at what cost, and advice."""
    deadline = time.monotonic() + (parse_duration(wait) if wait else 0)
    with connect() as client:
        answer = _ask_until_complete(client, name, {"cluster": cluster, "user": user}, deadline)
    if as_json:
        print_json(answer)
    else:
        print_job(answer)


def _ask_until_complete(client: Client, name: str, filters: options.Filters, deadline: float) -> JobDetail:
    while True:
        last_try = time.monotonic() >= deadline
        try:
            answer = client.get(f"/jobs/{path_segment(name)}", JobDetail, filters)
            if last_try or not answer.awaited_hosts:
                return answer
        except NotFound:
            if last_try:
                raise
        time.sleep(ASK_EVERY_S)
