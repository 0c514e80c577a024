"""What one user can do to ingest, on PostgreSQL with 50,000 workflows: `python -m benchmarks.contention`."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from benchmarks.fleets import empty_database, served
from benchmarks.measure import report
from tests.support.batches import batch, send, use
from warpwatch.core.errors import WarpwatchError
from warpwatch.core.rules import Rules
from warpwatch.core.wire.access import NewToken

WORKFLOWS = 50_000
_numbers = itertools.count()


def load(client):
    for first in range(0, WORKFLOWS, 2000):
        uses = (
            use(f"sweep{n % 500}-{n}", 1, gpu=str(n), user=f"u{n % 600}", sm_active=0.2, sm_occupancy=0.05)
            for n in range(first, first + 2000)
        )
        send(client, batch(*uses, host=f"node{first}"))


def beside_ingest(title, server, calls):
    """Upload a new workflow again and again while the calls run."""
    waits, failures, started, cpu_s = [], 0, time.monotonic(), server.cpu_s()
    with ThreadPoolExecutor(len(calls)) as pool:
        running = [pool.submit(call) for call in calls]
        while wait(running, 0.2).not_done:
            name, sent = f"new{next(_numbers)}", time.monotonic()
            try:
                send(server.client, batch(use(name, 1, gpu=name), host=name))
            except WarpwatchError:
                failures += 1
            waits.append(time.monotonic() - sent)
    status = Path(f"/proc/{server.pids[0]}/status").read_text()
    report(title, time.monotonic() - started, "s")
    report("  CPU time", server.cpu_s() - cpu_s, "s")
    report("  Refused", sum(bool(call.exception()) for call in running))
    report("  Longest upload", max(waits, default=0), "s")
    report("  Failed uploads", failures)
    report("  The server's peak memory", int(status.partition("VmHWM:")[2].split()[0]) / 1024, "MiB")


def main():
    with empty_database("PostgreSQL") as database, served(database) as server:
        admin = server.client
        load(admin)
        database.tidy()
        viewer = admin.with_token(admin.post("/tokens", NewToken, {"role": "viewer"}).token)
        ranking = [lambda: viewer.request("GET", "/workflows", params={"since": "all"})]
        beside_ingest("20 rankings at once", server, ranking * 20)
        rules = {"rename": [{"match": rf"(sweep{n})-\d+", "workflow": r"\1"} for n in range(500)]}
        beside_ingest("Setting 500 rules", server, [lambda: admin.call("PUT", "/rules", Rules, body=rules)])


if __name__ == "__main__":
    main()
