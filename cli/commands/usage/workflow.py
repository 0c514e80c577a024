"""`warpwatch workflow` shows one workflow, or compares it before and after a fix."""

from typing import Annotated

from typer import Argument, Option

from ....core.answers.usage import Comparison, WorkflowDetail
from ....core.process.client import path_segment
from ... import options
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render.terminal import print_json
from ...render.usage import print_before_and_after, print_workflow

app = new_app()


@app.command()
@options.with_filters(without="workflow")
def workflow(
    name: Annotated[str, Argument(metavar="WORKFLOW", help="Its name, as `top` lists it.")],
    *,
    since: Annotated[
        str | None, Option(metavar="TIME", help="As for `top`.  [default: 7d, or all with --compare]")
    ] = None,
    until: options.Until = None,
    compare: Annotated[
        str | None,
        Option(metavar="TIME", help="Compare before and after this time, such as 2h."),
    ] = None,
    filters: options.Filters,
    as_json: JsonFlag = False,
) -> None:
    """Show a workflow's figures over time, and what it asks of CPUs and storage."""
    params = filters | {"since": since, "until": until, "at": compare}
    path = path_segment(name)
    with connect() as client:
        if compare:
            answer = client.get(f"/comparisons/{path}", Comparison, params)
        else:
            answer = client.get(f"/workflows/{path}", WorkflowDetail, params)
    if as_json:
        print_json(answer)
    elif isinstance(answer, Comparison):
        print_before_and_after(answer)
    else:
        print_workflow(answer)
