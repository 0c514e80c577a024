"""`warpwatch exempt` keeps one's own job or workflow out of notices."""

from typing import Annotated

from typer import Argument, Option

from ....core.answers.notices import ExemptionRequest, OwnerExemption, OwnerExemptions
from ....core.process.client import path_segment
from ... import options
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render.notices import describe_exempt, print_exemptions
from ...render.terminal import print_json, say

app = new_app("Exempt your own job or workflow from notices, for a while.")


@app.command()
def add(
    reason: Annotated[str, Option(metavar="TEXT", help="Why its GPUs are meant to be idle.")],
    until: Annotated[str, Option(metavar="TIME", help="The last day in UTC, or a time from now (3d).")],
    job: Annotated[str | None, Option(metavar="ID", help="The job, or a whole array.")] = None,
    workflow: Annotated[str | None, Option(metavar="NAME", help="Or the workflow.")] = None,
    cluster: options.Cluster = None,
    user: Annotated[str | None, Option(metavar="NAME", help="For an admin: whose work it is.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Exempt a job or a workflow. It then gets no notice, is not stopped and is not called waste."""
    wanted = ExemptionRequest(
        reason=reason, until=until, workflow=workflow, job=job, cluster=cluster, user=user
    )
    with connect() as client:
        exemption = client.post("/exemptions", OwnerExemption, wanted)
    if as_json:
        print_json(exemption)
    else:
        say(f"Exempt until the end of {exemption.until} UTC: {describe_exempt(exemption)} ({exemption.id}).")


@app.command("list")
def list_exemptions(as_json: JsonFlag = False) -> None:
    """List your exemptions, or as an admin every owner's. `warpwatch rules` shows the operator's."""
    with connect() as client:
        exemptions = client.get("/exemptions", OwnerExemptions)
    if as_json:
        print_json(exemptions)
    else:
        print_exemptions(exemptions)


@app.command()
def remove(id_: Annotated[str, Argument(metavar="ID")], as_json: JsonFlag = False) -> None:
    """Remove an exemption, so that its hours count again."""
    with connect() as client:
        exemption = client.call("DELETE", f"/exemptions/{path_segment(id_)}", OwnerExemption)
    if as_json:
        print_json(exemption)
    else:
        say(f"No longer exempt: {describe_exempt(exemption)}.")
