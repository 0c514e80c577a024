"""`warpwatch serve` runs the API and dashboards for a fleet."""

from ....core.errors import Unavailable
from ....core.process import lifecycle
from ....core.settings import load_settings
from ... import options
from ...command import new_app

app = new_app()
WATCHDOG_S = 10


@app.command()
def serve(
    port: options.Port = None,
    bind: options.Bind = None,
    database: options.Database = None,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
    allow_plain_http: options.PlainHttp = None,
) -> None:
    """Run the API and dashboards for a fleet."""
    settings = load_settings(
        port=port,
        bind=bind,
        database=database,
        tls_cert=tls_cert,
        tls_key=tls_key,
        allow_plain_http=allow_plain_http,
    )
    stop = lifecycle.begin()
    from ...hosting import hosting  # after the options, so that --help is quick

    with hosting(settings) as address:
        lifecycle.notify("READY=1")
        while not stop.wait(WATCHDOG_S):
            try:
                address.client("").ping()
            except Unavailable:
                continue
            lifecycle.notify("WATCHDOG=1")
        lifecycle.notify("STOPPING=1")
