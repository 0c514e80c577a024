"""`warpwatch hosts`"""

from collections import Counter
from typing import Annotated

from typer import Argument, Option

from ....core import display
from ....core.answers.usage import Host, Hosts
from ... import options
from ...command import CsvFlag, JsonFlag, new_app
from ...connect import connect
from ...render import usage as views
from ...render.terminal import print_table, say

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
    if views.printed_for_programs(answer, Host, "host", as_json, as_csv):
        return
    if not answer.total:
        say("No host matches. A host appears once `warpwatch daemon` on it has reached this server.")
        return
    headers = ["HOST", "STATE", "LAST CONTACT", "VERSION", "GPUS", "SOURCE", "XIDS"]
    print_table(headers, map(_cells, answer.rows))
    views.say_if_more(answer.rows, offset, answer.total)
    notes = [
        f"{row.host}: {health.collector}: {health.detail}"
        for row in answer.rows
        for health in row.health
        if health.detail and (health.state in ("warning", "failed") or answer.total == 1)
    ]
    for line in ["", *notes] if notes else ():
        say(line)


def _cells(host: Host) -> list[str]:
    models = Counter({gpu.index: gpu.model for gpu in host.gpus}.values())  # MIG instances share an index
    usable = [gpu for gpu in host.gpus if not gpu.uuid.endswith("/unpartitioned")]
    sources = sorted({f"{gpu.source} ({gpu.cause})" if gpu.cause else gpu.source for gpu in usable})
    return [
        host.host + " (simulated)" * (host.origin == "simulated"),
        host.state,
        display.ago(host.last_seen),
        host.version or display.DASH,
        ", ".join(f"{count} × {model}" for model, count in models.items()) or display.DASH,
        ", ".join(sources) or display.DASH,
        " ".join(map(str, sorted({xid.code for xid in host.xids}))) or display.DASH,
    ]
