"""`warpwatch io` on 10 million made-up events, against btt and the cost of only reading the file.

Also the daemon's cost of following 8 jobs of 16 workers among 2,000 processes.
"""

import heapq
import json
import os
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import WARPWATCH, report, run
from tests.support.block_traces import Event, blkparse_line, ftrace_line, nvme_line
from warpwatch.collectors.load import job_load
from warpwatch.core.records import Holder, Owner
from warpwatch.core.settings import Settings

EVENTS = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000
READ_LINES = "import sys\nfor line in open(sys.argv[1], 'rb'): line.split()"


def events(count):
    """Two disks, 32 loaders and a writer: streams, random reads, and completions out of order."""
    rng = random.Random(1)
    streams = [rng.randrange(2**33) & ~7 for _ in range(33)]
    pending = []
    for number in range(count // 2):
        us, who = number * 10, int(rng.random() * 33)
        while pending and pending[0][0] <= us:
            yield heapq.heappop(pending)[1:]
        sectors = 1024 if who % 3 else 8 << number % 4
        sector = streams[who] if who % 3 else rng.getrandbits(30) * 8
        streams[who] += sectors
        fields = (sector, sectors, "W" if who == 32 else "R", 4000 + who, "pt_data_worker", f"259,{who % 2}")
        yield number, Event(us, "D", *fields)
        done = us + 20 + int(rng.expovariate(1 / 400))
        heapq.heappush(pending, (done, number, Event(done, "C", *fields)))
    yield from (entry[1:] for entry in sorted(pending))


def write(path, count, line):
    with open(path, "w") as file:
        file.writelines(f"{line(number, event)}\n" for number, event in events(count))
    return path


def write_for_btt(path, count):
    """The same requests in blktrace's binary form. btt also needs each one's queueing events."""
    record = struct.Struct("<IIQQIIIIIHH")
    with open(path, "wb") as file:
        for number, e in events(count):
            direction = (2 if e.flags == "W" else 1) << 16
            for action in (0x100001, 0x100004, 0x400007) if e.action == "D" else (0x800008,):
                fields = (e.us * 1000, e.sector, e.sectors * 512, action | direction, e.pid)
                file.write(record.pack(0x65617407, number, *fields, 259 << 20 | int(e.device[-1]), 0, 0, 0))


def analyse(label, path, count):
    cost = run([WARPWATCH, "io", "--json", path])
    devices = json.loads(cost.stdout)["devices"]
    assert sum(d["read"]["requests"] + d["write"]["requests"] for d in devices) == count // 2
    report(f"{label}, {count:,} events", count / cost.cpu_s, "events/CPU s", at_least=500_000)
    report(f"{label}, peak memory", cost.peak_mib, "MiB", at_most=300)
    return cost.cpu_s


def traces(folder):
    path = write(folder / "trace.txt", EVENTS, lambda _, event: ftrace_line(event))
    ours = analyse("ftrace text", path, EVENTS)
    report(
        "  time against only splitting its lines in Python",
        ours / run([sys.executable, "-c", READ_LINES, path]).cpu_s,
        "x",
    )
    subprocess.run(["gzip", "-1", path], check=True)
    analyse("ftrace text, gzipped", f"{path}.gz", EVENTS)
    fewer = EVENTS // 2
    analyse(
        "nvme events",
        write(path, fewer, lambda n, event: nvme_line(event, 1 + n % 16, n // 16 % 1024)),
        fewer,
    )
    ours = analyse("blkparse text", write(path, fewer, lambda _, event: blkparse_line(event)), fewer)
    if shutil.which("btt"):
        write_for_btt(path, fewer)
        peer = run(["btt", "-i", path], cwd=folder)
        report("  btt's time on the same requests, in binary form, against ours", peer.cpu_s / ours, "x")
    report(
        "a trace of 1,000 events, whole command",
        run([WARPWATCH, "io", write(path, 1000, lambda _, e: ftrace_line(e))]).cpu_s,
        "CPU s",
    )


def always_on(seconds=60):
    """The clock runs in real time, since a cold CPU cache is part of the cost."""

    def family(children):
        script = f"for i in $(seq {children}); do sleep 600 & done; echo; wait"
        process = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, start_new_session=True)
        process.stdout.readline()
        return process

    families = [family(2000 - 8 * 17), *(family(16) for _ in range(8))]
    try:
        holders = [Holder(Owner(job=str(job.pid)), pids=(job.pid,)) for job in families[1:]]
        loads = job_load.JobLoads(Settings())
        while len(loads.sample(holders)) < len(holders):
            time.sleep(1)
        started = time.process_time()
        for _ in range(seconds):
            time.sleep(1)
            loads.sample(holders)
        share = (time.process_time() - started) / seconds * 100
        report("job load, 8 jobs of 16 workers among 2,000 processes", share, "% of a core", at_most=0.1)
    finally:
        for process in families:
            os.killpg(process.pid, 9)
            process.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        traces(Path(scratch))
    always_on()
