"""Made-up block events, written as each tool prints them."""

from typing import NamedTuple


class Event(NamedTuple):
    us: int
    action: str  # D issues, C completes and R requeues
    sector: int
    sectors: int = 8
    flags: str = "R"
    pid: int = 100
    name: str = "loader"
    device: str = "259,0"
    error: int = 0


def request(us, sector, sectors=8, latency=50, **fields):
    return [Event(us, "D", sector, sectors, **fields), Event(us + latency, "C", sector, sectors, **fields)]


def stamp(us):
    return f"{5000 + us // 10**6}.{us % 10**6:06d}"


def ftrace_line(e, priority=" be,0,4"):
    if e.action == "D":
        task, body = f"{e.name:>16}-{e.pid:<7}", f"issue: {e.device} {e.flags} {e.sectors * 512}"
    else:
        task, body = (
            "     ksoftirqd/1-24     ",
            f"{'complete' if e.action == 'C' else 'requeue'}: {e.device} {e.flags}",
        )
    last = e.name if e.action == "D" else e.error
    return f"{task} [001] ..... {stamp(e.us)}: block_rq_{body} () {e.sector} + {e.sectors}{priority} [{last}]"


def blkparse_line(e):
    extent = f" {e.sector} + {e.sectors}" if e.sectors else ""
    last = e.name if e.action == "D" else e.error
    return f"{e.device:>5}    1 {e.us:8} {stamp(e.us)}000 {e.pid:5}  {e.action} {e.flags:>3}{extent} [{last}]"


def nvme_line(e, queue=1, command=7, lba_sectors=1):
    head = f"nvme0: disk=nvme0n1, qid={queue}, cmdid={command},"
    if e.action == "C":
        tail = f"res=0x0, retries=0, flags=0x0, status={e.error:#x}"
        return f"          <idle>-0       [001] d.h.. {stamp(e.us)}: nvme_complete_rq: {head} {tail}"
    operation = "read" if e.flags == "R" else "write"
    extent = f"slba={e.sector // lba_sectors}, len={e.sectors // lba_sectors - 1},"
    tail = f"nsid=1, flags=0x0, meta=0x0, cmd=(nvme_cmd_{operation} {extent} ctrl=0x0, dsmgmt=0, reftag=0)"
    return f"{e.name:>16}-{e.pid:<7} [001] ..... {stamp(e.us)}: nvme_setup_cmd: {head} {tail}"


def text_of(events, line=ftrace_line):
    return "".join(f"{line(event)}\n" for event in sorted(events, key=lambda event: event.us))
