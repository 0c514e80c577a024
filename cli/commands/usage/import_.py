"""`warpwatch import` loads a fleet's history from its Prometheus."""

import gc
import logging
import sys
import time
from datetime import tzinfo
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Option

from ....api.reports.periods import parse_moment
from ....core.answers.waste import Waste
from ....core.errors import BadInput, Conflict, NotFound, RateLimited, Unavailable
from ....core.process import lifecycle
from ....core.process.client import Client
from ....core.settings import load_settings
from ....core.times import HOUR, to_datetime
from ....importers.prometheus.client import Prometheus
from ....importers.prometheus.following import ROUND_S, Follower
from ....importers.prometheus.history import SETTLE_S, History, Imported
from ....importers.recording.timestamps import parse_zone
from ....importers.slurm.accounting import Accounting
from ... import options
from ...command import JsonFlag, new_app
from ...connect import connect
from ...render.imports import print_imported
from ...render.terminal import print_json, progress, say
from ...render.waste import print_waste

WASTE_ROWS = 10

log = logging.getLogger(__name__)
app = new_app()


@app.command()
def import_history(
    url: Annotated[
        str, Argument(metavar="URL", help="Prometheus, VictoriaMetrics, Thanos or Mimir, up to /api/v1.")
    ] = "",
    since: options.Since = "30d",
    until: options.Until = None,
    sacct: Annotated[
        Path | None, Option(metavar="FILE", help="The output of `sacct -P`, which names Slurm's jobs.")
    ] = None,
    timezone: Annotated[
        str | None, Option(metavar="ZONE", help="The zone of its times, unless they are Unix times.")
    ] = None,
    follow: Annotated[bool, Option("--follow", help="Go on, and load what is new every minute.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Load dcgm-exporter's or jobstats' history, and list what can be recovered. Stored time is skipped."""
    settings = load_settings()
    if not (url := url or settings.prometheus):
        raise BadInput("`import` needs a URL", "give one like http://prometheus:9090")
    if follow and until:
        raise BadInput("--follow has no end", "leave out --until")
    if Path(url).is_file():
        raise BadInput(f"{url} is a file", "load it with `warpwatch replay`")
    start, end = _period(since, until)
    prometheus = Prometheus(url, settings)
    accounting = _accounting(sacct or settings.sacct_file, parse_zone(timezone) if timezone else None)
    gc.set_threshold(1_000_000)  # rows hold no cycles
    with connect(settings, create=True) as client:
        history = History(prometheus, client, settings, accounting)
        with progress(prometheus.url) as advance:
            for done in history.load(start, end):
                advance(done)
        history.name_stored_time()
        if not (history.result.gpus or follow):
            raise NotFound(
                f"{prometheus.url} has no samples of dcgm-exporter or jobstats' exporter in that period",
                "check the URL and the tenant, or try `--since all`",
            )
        _report(history.result, accounting, client, as_json)
        if follow:
            _follow(Follower(history, accounting, start, reached=end))


def _period(since: str, until: str | None) -> tuple[int, int]:
    now = time.time()
    start = 0 if since.strip().lower() == "all" else parse_moment(since, now)
    end = int(now) if (until or "now").strip().lower() == "now" else parse_moment(until or "", now)
    if start >= min(end, now):
        raise BadInput(f"the period from {since!r} to {until or 'now'!r} is empty", "give an earlier --since")
    return start, min(end, int(now) - SETTLE_S)


def _accounting(path: Path | None, zone: tzinfo | None) -> Accounting | None:
    if path and not path.exists():
        raise BadInput(f"there is no file {path}", "name the output of `sacct -P`")
    return Accounting(path, zone) if path else None


def _report(result: Imported, accounting: Accounting | None, client: Client, as_json: bool) -> None:
    if as_json:
        print_json(result)
    elif result.since and result.until:
        print_imported(result, accounting)
        say()
        # Rounded outwards, since a period's ends move back to those of the stored rows.
        period = {"since": to_datetime(result.since).isoformat(), "until": _until(result.until)}
        by = "workflow" if result.schedulers else "host"
        waste = client.get("/waste", Waste, period | {"by": by, "limit": WASTE_ROWS})
        print_waste(replace(waste, total=len(waste.rows)))  # this command has no further pages
        if waste.total > len(waste.rows):
            since = f"{to_datetime(result.since):%Y-%m-%d}"
            say(
                f"`warpwatch waste --since {since}{' --by host' * (by == 'host')}` lists all {waste.total:,} rows."
            )


def _until(end: int) -> str | None:
    end += -end % HOUR
    return to_datetime(end).isoformat() if end < time.time() else None


def _follow(follower: Follower) -> None:
    stop = lifecycle.begin()
    sys.stdout.flush()
    log.info("following: what is new is loaded every %d seconds", ROUND_S)
    while not stop.is_set():
        try:
            if follower.advance():
                continue
        except (Unavailable, RateLimited, Conflict) as error:
            log.warning("%s", error)
        stop.wait(ROUND_S)
