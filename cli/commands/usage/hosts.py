"""`warpwatch hosts` lists hosts and their collectors' health."""

from typing import Annotated

from typer import Argument, Option

from ....core.answers.usage import Host, Hosts
from ... import options
from ...command import CsvFlag, JsonFlag, new_app
from ...connect import connect
from ...render.hosts import print_hosts
from ...render.terminal import print_csv, print_json

app = new_app()


@app.command()
def hosts(
    host: Annotated[str | None, Argument(metavar="[HOST]", help="By default every host.")] = None,
    cluster: options.Cluster = None,
    state: Annotated[
        str | None, Option(help="Only ok, warning, failed, silent, stopped or replayed.")
    ] = None,
    limit: options.Limit = 100,
    offset: options.Offset = 0,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
) -> None:
    """List hosts with their GPUs, sources, Xids and collector health. Those that need attention come first."""
    with connect() as client:
        filters = {"host": host, "cluster": cluster, "state": state}
        answer = client.get("/hosts", Hosts, filters | {"limit": limit, "offset": offset})
    if as_json:
        print_json(answer)
    elif as_csv:
        print_csv(answer.rows, Host, first="host")
    else:
        print_hosts(answer, offset)
