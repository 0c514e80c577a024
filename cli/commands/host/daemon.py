"""`warpwatch daemon`: samples this host's GPUs for a server."""

import logging
from typing import Annotated

from typer import Option

from ....core.errors import BadInput
from ....core.process import lifecycle
from ....core.process.home import running_server
from ....core.settings import load_settings
from ....daemon.service import Daemon
from ... import options
from ...command import new_app

app = new_app()


@app.command()
def daemon(
    server: Annotated[
        str | None, Option(metavar="URL", help="The server's URL. The token comes from WARPWATCH_TOKEN.")
    ] = None,
    flush: options.Flush = None,
    interval: options.Interval = None,
    source: options.Source = None,
    metrics_port: options.MetricsPort = None,
    allow_plain_http: options.PlainHttp = None,
) -> None:
    """Sample this host's GPUs, and send each minute's sums to a server."""
    settings = load_settings(
        server=server,
        flush=flush,
        interval=interval,
        source=source,
        metrics_port=metrics_port,
        allow_plain_http=allow_plain_http,
    )
    stop = lifecycle.begin()
    client = running_server(settings)
    if client is None:
        raise BadInput(
            "the daemon needs a server", "set WARPWATCH_SERVER and WARPWATCH_TOKEN, or run `warpwatch up`"
        )
    logging.getLogger(__name__).info("reporting to %s", client.url)
    Daemon(settings, client).run(stop)
