"""`warpwatch analyze` beside Holistic Trace Analysis, as whole processes.

    WARPWATCH_CORPUS=FOLDER python -m benchmarks.analyze

FOLDER/traces and FOLDER/modern-traces hold real traces. The large ones are made by repeating them.
"""

import gzip
import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.measure import WARPWATCH, median_seconds, peer_environment, report, run

REAL = (
    "v100_dlrm_rank0",
    "a100_resnet_ddp",
    "h100_timesformer",
    "v100_resnet_ondemand",
    "v100_recsys_cudagraph",
)
REPEATED = "v100_resnet_ondemand"

PEER = """
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1])
ranks = sorted(analysis.t.traces)
analysis.get_temporal_breakdown(visualize=False)
analysis.get_gpu_kernel_breakdown(visualize=False)
analysis.get_idle_time_breakdown(ranks=ranks, visualize=False)
analysis.get_cuda_kernel_launch_stats(ranks=ranks, visualize=False)
"""

_ADVANCING = re.compile(rb'("ts": |"correlation": |"External id": |"ph": "[sf]", "id": |ProfilerStep#)(\d+)')


def repeat(source, target, size):
    """Write the trace's events again and again, later each time, in Kineto's own layout."""
    text = gzip.decompress(source.read_bytes())
    first = text.index(b"[", text.index(b'"traceEvents"')) + 1
    last = text.index(b"\n  ]", first)
    parts = _ADVANCING.split(text[first:last].rstrip())
    numbers = [int(number) for number in parts[2::3]]
    strides = [{b'"ts": ': 600_000, b"ProfilerStep#": 5}.get(key, 10**6) for key in parts[1::3]]
    with target.open("wb") as file:
        file.write(text[:first])
        for turn in range(-(-size // len(text))):
            parts[2::3] = [b"%d" % (n + turn * stride) for n, stride in zip(numbers, strides, strict=True)]
            file.write(b"," * (turn > 0) + b"".join(parts))
        file.write(text[last:])


def repeat_export(source, target, times):
    """Write an Nsight export's events again and again, later each time."""
    target.write_bytes(gzip.decompress(source.read_bytes()))
    shifts = {"start": 400_000_000, "end": 400_000_000, "correlationId": 100_000}
    kinds = (f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "MEMCPY", "MEMSET", "RUNTIME"))
    with closing(sqlite3.connect(target)) as database, database:
        for table in (*kinds, "NVTX_EVENTS"):
            names = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            [(last,)] = database.execute(f"SELECT max(rowid) FROM {table}")
            for turn in range(1, times):
                moved = (f'"{n}" + {turn * shifts[n]}' if n in shifts else f'"{n}"' for n in names)
                database.execute(
                    f"INSERT INTO {table} SELECT {', '.join(moved)} FROM {table} WHERE rowid <= {last}"
                )


def compare_formats(export, trace):
    """A third of Kineto's events are arrows, which take no time and which an export does not have."""
    costs = []
    with trace.open("rb") as lines:
        arrows = sum(b'"ph": "s"' in line or b'"ph": "f"' in line for line in lines)
    for name, path, untimed in (("Nsight's SQLite", export, 0), ("Kineto's JSON", trace, arrows)):
        cost = min(
            (run([WARPWATCH, "analyze", path, "--json"]) for _ in range(3)), key=lambda cost: cost.cpu_s
        )
        events = json.loads(cost.stdout)["traces"][0]["events"]
        costs.append([spent / n for n in (events, events - untimed) for spent in (cost.cpu_s, cost.peak_mib)])
        print(
            f"{name}: {events:,} events, {untimed:,} of them arrows, {cost.cpu_s:.2f} s and {cost.peak_mib:.0f} MiB"
        )
    figures = [
        f"{what} for each {event}" for event in ("event", "timed event") for what in ("CPU time", "memory")
    ]
    for what, ours, theirs in zip(figures, *costs, strict=True):
        report(f"  Nsight's {what} / Kineto's", ours / theirs, at_most=1)


def written_apart(source, target, size):
    """A child's peak memory starts from its parent's, so this process must stay small."""
    target.parent.mkdir()
    subprocess.run([sys.executable, "-m", __spec__.name, source, target, str(size)], check=True)
    return target


def compare(name, trace, peer, runs):
    ours = sorted((run([WARPWATCH, "analyze", trace]) for _ in range(3)), key=lambda cost: cost.cpu_s)[1]
    command = [peer / "python", "-c", PEER, trace.parent]
    theirs = [run(command, stderr=subprocess.DEVNULL) for _ in range(runs)]
    theirs = min(theirs, key=lambda cost: cost.cpu_s)
    print(
        f"{name}: warpwatch {ours.cpu_s:.2f} s and {ours.peak_mib:.0f} MiB, "
        f"HTA {theirs.cpu_s:.2f} s and {theirs.peak_mib:.0f} MiB"
    )
    report("  HTA's CPU time / ours", theirs.cpu_s / ours.cpu_s, at_least=10)
    report("  HTA's peak memory / ours", theirs.peak_mib / ours.peak_mib, at_least=5)


def time_timeline(trace, index):
    from warpwatch.analysis.trace import timeline
    from warpwatch.analysis.trace.readers import load

    loaded = load.load(trace)
    timeline.save(loaded, index)
    events = len(loaded.host.start) + sum(len(gpu.start) for gpu in loaded.gpus.values())
    for zoom in (1, 100):
        end = loaded.recording.window_us / zoom
        seconds = median_seconds(lambda end=end: timeline.query(index, 0, end, 1600))
        report(
            f"timeline of {events:,} events, 1/{zoom} in view, 1,600 pixels", seconds * 1000, "ms", at_most=50
        )


def main():
    if "WARPWATCH_CORPUS" not in os.environ:
        sys.exit("Set WARPWATCH_CORPUS to the folder of real recordings and traces.")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # both sides run from bytecode, as when installed
    corpus = Path(os.environ["WARPWATCH_CORPUS"]) / "traces"
    peer = peer_environment("hta", "HolisticTraceAnalysis==0.5.0")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for name in REAL:
            (folder / name).mkdir()
            (folder / name / "trace.json.gz").symlink_to((corpus / f"{name}.json.gz").resolve())
            compare(name, folder / name / "trace.json.gz", peer, runs=2)
        source = corpus / f"{REPEATED}.json.gz"
        large = written_apart(source, folder / "large/trace.json", 200 * 10**6)
        compare(f"{large.stat().st_size / 1e6:.0f} MB", large, peer, runs=1)
        export = folder / "large.sqlite"
        repeat_export(corpus.with_name("modern-traces") / "two_gpus_attention.sqlite.gz", export, 30)
        compare_formats(export, large)
        huge = written_apart(source, folder / "huge/trace.json", 2 * 10**9)
        cost = run([WARPWATCH, "analyze", huge, "--json"])
        events = json.loads(cost.stdout)["traces"][0]["events"]
        report(f"2 GB, {events:,} events: CPU time", cost.cpu_s, "s")
        report("2 GB: peak memory", cost.peak_mib, "MiB", at_most=1536)
        time_timeline(large, folder / "timeline")


if __name__ == "__main__":
    repeat(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])) if sys.argv[1:] else main()
