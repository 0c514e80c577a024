"""`warpwatch run` replaces itself with the job, with the probe on the job's Python path."""

import errno
import os
import shutil
import signal
from pathlib import Path
from typing import Annotated

import typer

from .... import probe
from ....core.errors import BadInput
from ....core.settings import Settings, load_settings
from ...command import new_app
from ...render.terminal import warn

app = new_app()


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The job and its arguments.")],
    workflow: Annotated[str | None, typer.Option(help="The name that this job's runs share.")] = None,
) -> None:
    """Run a job with the probe on, so that `warpwatch trace` can capture it."""
    boot = str(Path(probe.__file__).with_name("boot"))
    added = {"PYTHONPATH": os.pathsep.join(filter(None, [boot, os.environ.get("PYTHONPATH")]))}
    try:
        settings = load_settings()
        if settings.socket or settings.home != Settings().home:
            added["WARPWATCH_SOCKET"] = str(settings.socket_path)
    except BadInput as error:
        warn(f"warpwatch: {error}; the job runs all the same")
    if workflow:
        added["WARPWATCH_WORKFLOW"] = workflow
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        _become(command, _environment_as_given() | added)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        warn(f"warpwatch: cannot run {command[0]!r} ({reason}): check the command after --")
        raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from error


def _environment_as_given() -> dict[str, str]:
    """In the C locale, Python puts LC_CTYPE in its own environment as it starts."""
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


def _become(command: list[str], environment: dict[str, str]) -> None:
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC or not (script := shutil.which(command[0])):
            raise
        os.execve("/bin/sh", ["sh", script, *command[1:]], environment)  # as shells run a script without #!
