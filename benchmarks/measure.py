"""How every benchmark measures a process and reports a figure."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

WARPWATCH = str(Path(sys.executable).with_name("warpwatch"))
CACHE = Path(__file__).parent.parent / ".cache"


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float
    stdout: bytes


def run(command, **options) -> Cost:
    """Measure a whole process, which must succeed."""
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, **options)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read())


def median_seconds(action, repeats=9) -> float:
    """Median wall time, after one call to warm up."""
    action()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def family(pid) -> list[int]:
    """A running process and all its descendants."""
    children = [
        int(c)
        for task in Path(f"/proc/{pid}/task").iterdir()
        for c in (task / "children").read_text().split()
    ]
    return [pid, *(member for child in children for member in family(child))]


def cpu_seconds(pid) -> float:
    """CPU time so far of a running process and its descendants, ended ones included."""
    stats = [Path(f"/proc/{member}/stat").read_text().rpartition(")")[2].split() for member in family(pid)]
    return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")


def pss_mib(pid) -> float:
    lines = [
        line
        for member in family(pid)
        for line in Path(f"/proc/{member}/smaps_rollup").read_text().splitlines()
    ]
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def peer_environment(name, *requirements) -> Path:
    """The `bin` folder of a peer's own virtual environment, installed on first use."""
    folder = CACHE / "peers" / name
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *requirements], check=True)
        (folder / "installed").touch()
    return folder / "bin"


def report(what, value, unit="", *, at_least=None, at_most=None) -> None:
    line = f"{what:<72} {value:>12,.{0 if abs(value) >= 1000 else 3 if abs(value) < 10 else 1}f} {unit}"
    if at_least is not None:
        line += f"  (target at least {at_least:,}: {'met' if value >= at_least else 'MISSED'})"
    if at_most is not None:
        line += f"  (target at most {at_most:,}: {'met' if value <= at_most else 'MISSED'})"
    print(line, flush=True)
