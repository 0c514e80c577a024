"""`warpwatch hosts` lists hosts and their collectors' health, and retires a host."""

from typing import Annotated

from typer import Argument, Option

from ....core.answers.usage import Host, Hosts
from ....core.errors import BadInput
from ....core.process.client import path_segment
from ... import options
from ...command import CsvFlag, JsonFlag, new_app
from ...connect import connect
from ...render.hosts import print_hosts
from ...render.terminal import print_csv, print_json, say

app = new_app()


@app.command()
def hosts(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="[HOST | forget HOST]",
            help="By default every host. `forget` retires one, and keeps its GPU hours.",
        ),
    ] = None,
    cluster: options.Cluster = None,
    state: Annotated[
        str | None, Option(help="Only ok, warning, failed, silent, stopped or replayed.")
    ] = None,
    xid: Annotated[
        str | None, Option(metavar="CODE", help="Only hosts with this Xid in the last week, or with `any`.")
    ] = None,
    limit: options.Limit = 100,
    offset: options.Offset = 0,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """List hosts with their GPUs, sources, Xids and collector health. Those that need attention come first."""
    words = words or []
    forgetting = words[:1] == ["forget"]
    host, *extra = (words[1:] if forgetting else words) or [None]
    if extra or (forgetting and not host):
        raise BadInput("name one host", "use `warpwatch hosts [HOST]` or `warpwatch hosts forget HOST`")
    with connect() as client:
        if forgetting and host:
            answer = client.call("DELETE", f"/hosts/{path_segment(host)}", Hosts)
        else:
            filters = {"host": host, "cluster": cluster, "state": state, "xid": xid}
            answer = client.get("/hosts", Hosts, filters | {"limit": limit, "offset": offset})
    if as_json:
        print_json(answer)
    elif as_csv:
        print_csv(answer.rows, Host, first="host")
    elif forgetting:
        say(f"Forgot {host}. Its GPU hours stay, and it is back if its daemon reports again.")
    else:
        print_hosts(answer, offset)
