"""Prints the list of hosts."""

from ...core import display
from ...core.answers.usage import Host, Hosts
from ...core.gpu_names import UNPARTITIONED, count_cards
from .terminal import print_table, say, say_if_more


def print_hosts(answer: Hosts, offset: int) -> None:
    """Print one page of hosts, and what their collectors have to report."""
    if not answer.total:
        say("No host matches. A host appears once `warpwatch daemon` on it has reached this server.")
        return
    headers = ["HOST", "STATE", "LAST CONTACT", "VERSION", "GPUS", "SOURCE", "XIDS"]
    print_table(headers, map(_cells, answer.rows))
    say_if_more(answer.rows, offset, answer.total)
    notes = [
        f"{row.host}: {health.collector}: {health.detail}"
        for row in answer.rows
        for health in row.health
        if health.detail and (health.state in ("warning", "failed") or answer.total == 1)
    ]
    for line in ["", *notes] if notes else ():
        say(line)


def _cells(host: Host) -> list[str]:
    usable = [gpu for gpu in host.gpus if not gpu.uuid.endswith(f"/{UNPARTITIONED}")]
    sources = sorted({f"{gpu.source} ({gpu.cause})" if gpu.cause else gpu.source for gpu in usable})
    return [
        host.host + " (simulated)" * (host.origin == "simulated"),
        host.state,
        display.ago(host.last_seen),
        host.version or display.DASH,
        ", ".join(f"{count} × {model}" for model, count in count_cards(host.gpus).items()) or display.DASH,
        ", ".join(sources) or display.DASH,
        " ".join(map(str, sorted({xid.code for xid in host.xids}))) or display.DASH,
    ]
