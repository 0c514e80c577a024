"""`warpwatch notify` sends the notices that are due."""

import sys
from typing import Annotated

from typer import Option

from ....core.answers.notices import NotifyRequest, Round
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render.notices import print_round
from ...render.terminal import print_json

app = new_app()


@app.command()
def notify(
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print what would go to whom, and send nothing.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Send the notices that are due now. A server with `notify` set does this by itself."""
    whole = Round(dry_run=dry_run, more=True, rows=[])
    with connect() as client:
        while whole.more:
            part = client.post("/notices", Round, NotifyRequest(dry_run), timeout=600)
            again = {notice.id for notice in part.rows}
            whole.rows = [notice for notice in whole.rows if notice.id not in again] + part.rows
            whole.more = part.more
    if as_json:
        print_json(whole)
    else:
        print_round(whole)
    if not dry_run and any(notice.state == "pending" for notice in whole.rows):
        sys.exit(1)
