"""`warpwatch up` runs the daemon, API and dashboards in one process."""

from ....core.errors import Unavailable
from ....core.process import lifecycle
from ....core.process.home import admin_token, advertised
from ....core.settings import load_settings
from ... import options
from ...command import new_app

app = new_app()


@app.command()
def up(
    port: options.Port = None,
    bind: options.Bind = None,
    flush: options.Flush = None,
    interval: options.Interval = None,
    source: options.Source = None,
    metrics_port: options.MetricsPort = None,
    database: options.Database = None,
) -> None:
    """Run the daemon, API and dashboards on this host."""
    settings = load_settings(
        port=port,
        bind=bind,
        flush=flush,
        interval=interval,
        source=source,
        metrics_port=metrics_port,
        database=database,
    )
    if other := advertised(settings):
        raise Unavailable(
            f"a server already runs from {settings.home}, at {other.url}"
            + ("" if other.is_here else f" on {other.machine}"),
            "use that one or stop it. A second needs its own WARPWATCH_HOME and --port",
        )
    stop = lifecycle.begin()
    # After the options, so that --help is quick.
    from ....daemon.service import Daemon
    from ...hosting import hosting

    with hosting(settings, link=True) as address:
        Daemon(settings, address.client(admin_token(settings)), spread=0).run(stop)
