"""`doctor`'s advice on a host with DCGM: the lines that get SM counters from its exporter."""

import os
from argparse import ArgumentError, ArgumentParser
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...collectors.gpu.cupti.access import ProgramFinder
from ...collectors.procfs import read_text
from ...core.dcgm import SM_FIELDS
from ...core.settings import SYSTEM_CONFIG, Settings
from .check import Check

# The exporter's flags, with the variable and the default of each (`pkg/cmd/app.go`).
_OPTIONS = {
    "collectors": ("f", "DCGM_EXPORTER_COLLECTORS", "/etc/dcgm-exporter/default-counters.csv"),
    "address": ("a", "DCGM_EXPORTER_LISTEN", ":9400"),
    "collect-interval": ("c", "DCGM_EXPORTER_INTERVAL", "30000"),
    "configmap-data": ("m", "DCGM_EXPORTER_CONFIGMAP_DATA", "none"),
}


def advise_on_dcgm(settings: Settings, detail: str) -> Check:
    """Give the steps from the exporter's present set-up, or its stock one, to SM counters in warpwatch."""
    return Check("DCGM", "warning", detail, "\n".join(_steps(settings)))


def _steps(settings: Settings) -> Iterator[str]:
    proc = settings.host_root / "proc"
    pid = min(ProgramFinder(proc, ["dcgm-exporter"]).running(), default=None)
    options = _options(proc / str(pid))
    configmap = options["configmap-data"]
    file = options["collectors"] if configmap == "none" else f"the ConfigMap {configmap}"
    yield f"{'have' if pid or settings.dcgm_url else 'run dcgm-exporter, with'} these lines in {file}:"
    yield from (f"    {name}, gauge, {meaning}" for name, meaning in SM_FIELDS.items())
    yield "restart the exporter with this variable, or with `--collect-interval 1000` if it has that flag:"
    yield "    DCGM_EXPORTER_INTERVAL=1000"
    if settings.dcgm_url:
        return
    host, _, port = options["address"].rpartition(":")
    if _has_own_network(proc, pid):
        host = ""
        yield f"publish its container's port {port} on this host (`hostPort` or `-p`);"
    yield f"add this line to {SYSTEM_CONFIG} (or set WARPWATCH_DCGM_URL), and restart the daemon:"
    yield f'    dcgm_url = "http://{"127.0.0.1" if host in ("", "0.0.0.0", "[::]") else host}:{port}"'


def _options(process: Path) -> dict[str, str]:
    """Read the exporter's options from its command line and its environment, as far as they are visible."""
    arguments, variables = (read_text(process / name).split("\0") for name in ("cmdline", "environ"))
    environment = {name: value for name, _, value in (entry.partition("=") for entry in variables)}
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name, (letter, variable, default) in _OPTIONS.items():
        parser.add_argument(
            f"-{letter}", f"--{name}", dest=name, default=environment.get(variable) or default
        )
    with suppress(ArgumentError):
        return vars(parser.parse_known_args(arguments[1:])[0])
    return vars(parser.parse_args([]))


def _has_own_network(proc: Path, pid: int | None) -> bool:
    with suppress(OSError):
        return os.readlink(proc / f"{pid}/ns/net") != os.readlink(proc / "1/ns/net")
    return False
