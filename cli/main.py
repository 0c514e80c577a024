"""Runs the command that the arguments name, and imports only that command's module."""

import atexit
import gc
import importlib
import io
import os
import sys

from ..core.errors import BadInput, WarpwatchError

# Each module holds a `typer.Typer` called `app`. Help is written from this table alone.
COMMANDS = {
    "Start": {
        "demo": ("server.demo", "Explore a simulated fleet, with example workloads"),
        "up": ("server.up", "Run the daemon, API and dashboards on this host"),
        "daemon": ("host.daemon", "Sample this host's GPUs and send the sums to a server"),
        "import": ("usage.import_", "Rank a fleet from the Prometheus that it already has"),
        "serve": ("server.serve", "Run the API and dashboards for a fleet"),
    },
    "Find waste": {
        "waste": ("usage.waste", "List the GPU hours that can be recovered, and their cost"),
        "top": ("usage.top", "Rank low-occupancy workflows by GPU hours"),
        "workflow": ("usage.workflow", "Show one workflow, or compare it before and after a fix"),
        "job": ("usage.job", "Show how one job did, GPU by GPU"),
        "jobs": ("usage.jobs", "List jobs"),
        "report": ("usage.report", "Draw up a month's hours, cost and savings by team"),
        "kernels": ("tracing.kernels", "Rank kernels across the fleet"),
        "hosts": ("usage.hosts", "List hosts and their collectors' health"),
    },
    "Explain it": {
        "run": ("tracing.run", "Run a job with the probe on"),
        "trace": ("tracing.trace", "Trace a running job and print the diagnosis"),
        "traces": ("tracing.traces", "List, show, download and upload stored traces"),
        "analyze": ("tracing.analyze", "Diagnose PyTorch trace files"),
        "io": ("tracing.io", "Characterise block I/O traces"),
        "cache": ("cache.group", "Profile, train through and report on embedding caches"),
    },
    "Tell the owners": {
        "notify": ("notices.notify", "Send the notices that are due, or print them"),
        "notices": ("notices.notices", "List the notices that were sent"),
        "exempt": ("notices.exempt", "Exempt your own job or workflow for a while"),
    },
    "Operate": {
        "record": ("host.record", "Write live samples to a CSV file"),
        "replay": ("usage.replay", "Load recorded samples"),
        "whois": ("host.whois", "Say who owns a process, and why"),
        "doctor": ("host.doctor", "Check this host's set-up"),
        "selftest": ("host.selftest", "Check the GPU counters against known kernels"),
        "pause": ("host.pause", "Let go of the GPUs' counters for a while"),
        "signin": ("server.signin", "Print a link that signs a browser in"),
        "sessions": ("server.sessions", "List and end browser sessions"),
        "token": ("server.token", "Create, list and revoke access tokens"),
        "rules": ("server.rules", "Set renames, teams, prices and exemptions"),
        "copy-store": ("server.copy_store", "Copy the store to another database"),
    },
}
MODULES = {name: module for group in COMMANDS.values() for name, (module, _) in group.items()}


def _help() -> str:
    lines = ["Usage: warpwatch COMMAND [OPTIONS]", "", "Find the GPU hours that a fleet wastes, and why."]
    for title, group in COMMANDS.items():
        lines += ["", f"{title}:", *(f"  {name:<11} {summary}" for name, (_, summary) in group.items())]
    return "\n".join(
        [*lines, "", "`warpwatch COMMAND --help` lists a command's options; --version prints the version."]
    )


def _run(name: str, arguments: list[str]) -> None:
    if name == "help" and arguments:
        name, arguments = arguments[0], [*arguments[1:], "--help"]
    if name in ("--help", "-h", "help"):
        print(_help())
    elif name == "--version":
        from ..core.version import VERSION

        print(f"warpwatch {VERSION}")
    elif name in MODULES:
        if name == "run":  # PYTHONPATH is the job's, and may hold other versions of our libraries
            theirs = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
            sys.path.sort(key=lambda entry: os.path.abspath(entry) in theirs)
        from .command import invoke

        invoke(importlib.import_module(f"{__package__}.commands.{MODULES[name]}").app, name, arguments)
    else:
        from ..core.text import did_you_mean

        raise BadInput(f"{name!r} is not a command", did_you_mean(name, MODULES) or "see warpwatch --help")


def main() -> None:
    """Run `warpwatch`. An error that the user can act on is printed as one line."""
    name, *arguments = sys.argv[1:] or ["--help"]
    # Imports make many objects and no garbage, and nothing needs collecting at exit.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        _run(name, arguments)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os._exit(141)  # the reader has what it wanted, as with `| head`
    except (WarpwatchError, OSError) as error:
        from ..core.text import printable

        sys.exit(f"warpwatch: {printable(' '.join(str(error).splitlines()))}")
