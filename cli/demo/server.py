"""Runs the demo's server and daemon, whose state lives in a folder that each run empties."""

import logging
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from ...api.store.db.database import Store, database_url
from ...api.store.usage.labels import set_rules
from ...api.writer import Writer
from ...core.errors import Unavailable, WarpwatchError
from ...core.process import lifecycle
from ...core.process.client import Client
from ...core.process.home import ADMIN_TOKEN, admin_token, running_server, try_lock
from ...core.settings import Settings
from ...core.times import HOUR, MINUTE, WEEK
from ...core.wire.batch import Receipt, Upload
from ...daemon.service import Daemon
from ...workloads.fleet import Fleet, catalog
from ...workloads.fleet.hardware import PRICES
from ..hosting import hosting
from ..render.terminal import say
from .history import load_history, uploads
from .jobs import JOBS, training
from .traces import add_traces

FLUSH_S = 5.0
# These are most of the time that the demo takes to start. Older history comes by the day.
MINUTE_ROWS = 8_000
HOUR_ROWS = 50_000

log = logging.getLogger(__name__)


def run_demo(given: Settings, gpus: int, with_jobs: bool) -> None:
    beside_another = running_server(replace(given, server="")) is not None
    with ExitStack() as stack:
        folder = stack.enter_context(_emptied(given.make_home() / "demo"))
        server = replace(given, database=str(folder / "warpwatch.db"), trace_dir=folder / "traces")
        socket = None if beside_another else given.socket_path
        host = replace(given, home=folder, socket=socket, flush=FLUSH_S, metrics_port=0)
        store = stack.enter_context(closing(Store(database_url(server))))
        fleet = load_fleet(store, gpus)
        stop = lifecycle.begin()  # until now, a signal has nothing to wait for
        writer = _OwnDataOnly(store)
        address = stack.enter_context(hosting(server, link=True, writer=writer))
        client = address.client(admin_token(server))
        add_traces(store, client, fleet)
        daemon = Daemon(host, client, spread=0)
        writer.stream = daemon.stream
        if training_too := with_jobs and find_spec("torch") is not None:
            stack.enter_context(training(host))
        threading.Thread(target=keep_moving, args=(fleet, client, stop), name="fleet", daemon=True).start()
        _introduce(gpus, with_jobs, training_too)
        if beside_another:
            say(
                "Commands still reach the other server of this home. To reach the demo, set "
                f"WARPWATCH_SERVER={address.url} and WARPWATCH_TOKEN=$(cat {given.home / ADMIN_TOKEN})."
            )
        sys.stdout.flush()
        daemon.run(stop)


def load_fleet(store: Store, gpus: int) -> Fleet:
    """Store a week of a simulated fleet and its prices, more coarsely the larger it is."""
    fleet = Fleet(gpus, each_gpu=True)
    minutes_for = min(6 * HOUR, MINUTE_ROWS // gpus * MINUTE)
    hours_for = HOUR_ROWS // gpus * HOUR
    set_rules(store, PRICES)
    load_history(store, fleet, minutes_for=minutes_for, hours_for=hours_for if hours_for < WEEK else None)
    return fleet


@contextmanager
def _emptied(folder: Path) -> Iterator[Path]:
    folder.mkdir(mode=0o700, exist_ok=True)
    mark = folder / "demo.lock"
    if not mark.exists() and any(folder.iterdir()):
        raise Unavailable(
            f"the demo empties {folder}, which holds other files", "move it, or set WARPWATCH_HOME"
        )
    with mark.open("a") as lock:
        if not try_lock(lock.fileno()):
            raise Unavailable(f"a demo already runs from {folder.parent}", "stop it, or set WARPWATCH_HOME")
        for path in set(folder.iterdir()) - {mark}:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        yield folder


class _OwnDataOnly(Writer):
    """Commands and daemons of this home find the demo's server, which would lose what they send."""

    stream = ""

    async def write(self, upload: Upload) -> Receipt:
        for batch in upload.batches:
            if batch.origin != "simulated" and not (batch.mark and batch.mark.stream == self.stream):
                raise Unavailable(
                    "this server is a demo and keeps nothing", "stop it, and run `warpwatch up`"
                )
        return await super().write(upload)


def keep_moving(fleet: Fleet, client: Client, stop: threading.Event) -> None:
    """Send each new minute of the simulated fleet, until stopped."""
    send, sent = partial(client.post, "/ingest", Receipt), fleet.now
    while True:
        now = int(time.time()) // MINUTE * MINUTE
        try:
            # A minute at a time, so that a minute sent again is the same batches.
            while sent < now and not stop.is_set():
                for upload in uploads(fleet.batches(sent, sent + MINUTE)):
                    send(upload)
                sent += MINUTE
        except WarpwatchError as error:
            log.warning("the simulated fleet is behind: %s", error)
        if stop.wait(now + MINUTE - time.time()):
            return


def _introduce(gpus: int, with_jobs: bool, training_too: bool) -> None:
    say(f"The demo holds a week of {gpus:,} simulated GPUs. Ctrl-C ends it. In another terminal, try:")
    for command in ("waste", "top", f"workflow {catalog.DLRM.name}", "report", "traces"):
        say(f"  warpwatch {command}")
    if training_too:
        say(f"  warpwatch trace {list(JOBS)[-1]}    (a real job, which needs a few seconds to start)")
    elif with_jobs:
        say("With the `workloads` extra, the demo also starts real training jobs that can be traced.")
