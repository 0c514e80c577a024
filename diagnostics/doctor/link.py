"""`doctor`'s checks of the way from this host to the server."""

import os
import shutil
import time
from collections.abc import Iterator

from ...core import display
from ...core.errors import Forbidden, Unauthorized, WarpwatchError
from ...core.process.home import running_server
from ...core.settings import Settings, misspelt_variables
from ...core.wire.access import ServerInfo
from ...core.wire.batch import FORMAT
from .check import Check

MOST_SKEW_S = 5.0
_TOKEN_REMEDY = "a daemon needs a join token, or its host's own, from `warpwatch token create`"
_LEAST_FREE_BYTES = 64 << 20


def check_link(settings: Settings) -> Iterator[Check]:
    """Check the settings, server, token, clock and spool."""
    yield from (Check("settings", "warning", line, "correct or unset it") for line in misspelt_variables())
    try:
        yield from _server(settings)
    except (Unauthorized, Forbidden) as error:
        yield Check("token", "failed", error.reason, error.remedy or _TOKEN_REMEDY)
    except WarpwatchError as error:
        yield Check("server", "failed", error.reason, error.remedy or "check WARPWATCH_SERVER")
    except OSError as error:
        yield Check("server", "failed", str(error), "run `doctor` as the user that owns WARPWATCH_HOME")
    try:
        yield _spool(settings)
    except OSError as error:
        yield Check(
            "spool", "failed", str(error), "run `doctor` as the daemon's user, or correct WARPWATCH_HOME"
        )


def _server(settings: Settings) -> Iterator[Check]:
    client = running_server(settings)
    if client is None:
        remedy = "start `warpwatch up`, or set WARPWATCH_SERVER and WARPWATCH_TOKEN"
        yield Check("server", "warning", f"none is set, and none runs from {settings.home}", remedy)
        return
    client.ping()
    yield Check("server", "ok", client.url)
    asked = time.time()
    info = client.get("/server", ServerInfo, timeout=10)
    answered = time.time()
    if info.batch_format < FORMAT:
        yield Check(
            "version", "failed", f"the server ({info.version}) is older than this host", "upgrade it first"
        )
    yield _token(info, settings.host)
    # The server read its clock at some moment of the round trip.
    skew = max(asked - info.time, 0.0) + min(answered - info.time, 0.0)
    if abs(skew) <= MOST_SKEW_S:
        yield Check("clock", "ok", f"within {MOST_SKEW_S:g} s of the server's")
    else:
        detail = f"{display.duration(abs(skew))} {'ahead of' if skew > 0 else 'behind'} the server's"
        yield Check("clock", "warning", detail, "run NTP on both hosts")


def _token(info: ServerInfo, host: str) -> Check:
    caller = info.caller
    if caller.role == "host" and caller.subject != host:
        return Check("token", "failed", f"is for the host {caller.subject!r}, not {host!r}", _TOKEN_REMEDY)
    if caller.role in ("viewer", "user"):
        return Check("token", "warning", f"a {caller.role} token cannot send samples", _TOKEN_REMEDY)
    return Check("token", "ok", f"role {caller.role}")


def _spool(settings: Settings) -> Check:
    folder = settings.home / "spool"
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        return Check(
            "spool", "failed", f"cannot write to {existing}", "set WARPWATCH_HOME to a folder of yours"
        )
    if (free := shutil.disk_usage(existing).free) < _LEAST_FREE_BYTES:
        return Check("spool", "failed", f"{display.size(free)} is free at {existing}", "free some space")
    waiting = []
    for path in folder.glob("waiting/*"):
        try:
            waiting.append(path.stat().st_mtime)
        except FileNotFoundError:  # sent meanwhile
            continue
    if waiting and (age := time.time() - min(waiting)) > max(3 * settings.flush, 60):
        detail = f"{len(waiting):,} batches wait, the oldest for {display.duration(age)}"
        return Check(
            "spool", "warning", detail, "check that the daemon runs; its log says why it cannot send"
        )
    if rejected := len(list(folder.glob("rejected/*"))):
        detail = f"{rejected:,} batches are set aside in {folder / 'rejected'}"
        return Check("spool", "warning", detail, "the daemon's log says why; delete them once that is fixed")
    return Check("spool", "ok", f"{len(waiting):,} batches wait in {folder}")
