"""Cache lookups beside `torch.index_select`, the cost of reporting, the curve's error and the server's queries."""

import itertools
import statistics
import tempfile
import time
from functools import partial
from importlib.util import find_spec

import msgspec
import numpy as np
import sqlalchemy as sa
import torch

from benchmarks.measure import median_seconds, report
from tests.support.batches import batch
from tests.support.caches import lru_hit_rate, row, table
from warpwatch.api.reports.caches import describe_caches
from warpwatch.api.reports.periods import read_period
from warpwatch.api.store.caches.sums import miss_cost
from warpwatch.api.store.db.database import Store
from warpwatch.api.store.ingest import ingest
from warpwatch.api.store.usage.sums import Selection
from warpwatch.core.figures.cache_curve import build_curve
from warpwatch.core.wire.batch import Upload
from warpwatch.core.wire.cache import Reuse
from warpwatch.probe import cache as telemetry
from warpwatch.probe.reuse import ReuseSampler
from warpwatch.workloads.cache.embedding import EmbeddingCache
from warpwatch.workloads.cache.fused import FusedCache
from warpwatch.workloads.cache.keys import HotKey, PowerLaw
from warpwatch.workloads.cache.profiler import Plan, profile
from warpwatch.workloads.cache.table import Table

ROWS = 630_000
ROUNDS = 7


def cpu_seconds_each(action, batches):
    started = time.process_time()
    for each in batches:
        action(each)
    return (time.process_time() - started) / len(batches)


def compare(what, floor, cache, draw, out, target):
    """Each round has fresh keys, so the cache misses and evicts. Both sides write to a buffer they reuse."""
    floors, times = [], []
    for _ in range(1 + ROUNDS):
        floor_batches, batches = zip(*(draw() for _ in range(2_000_000 // out[..., 0].numel())), strict=True)
        floors.append(cpu_seconds_each(floor, floor_batches))
        times.append(cpu_seconds_each(lambda each: cache.lookup(each, out), batches))
    least, cost = statistics.median(floors[1:]), statistics.median(times[1:])
    l1 = cache.stats()["l1"]
    what += (
        f", {l1['misses'] / sum(l1.values()):.0%} missing: {cost * 1e6:,.0f} us over {least * 1e6:,.1f} us"
    )
    report(what, cost / least, "x", at_most=target)


def draw_rows(random, spread, count):
    return random.integers(0, ROWS, count) if spread == "uniform" else PowerLaw(ROWS, 1.2).draw(random, count)


def lookups(key_count, width, kind="dense", spread="power-law", share=0.2):
    random = np.random.default_rng(0)
    vectors = random.random((ROWS, width), np.float32)
    keys = random.integers(-(2**63), 2**63, ROWS) if kind == "sparse" else None
    whole, out = torch.from_numpy(vectors), torch.empty(key_count, width)

    def draw():
        rows = draw_rows(random, spread, key_count)
        return torch.from_numpy(rows.copy()), torch.from_numpy(rows.copy() if keys is None else keys[rows])

    cache = EmbeddingCache(Table(kind, vectors, keys), int(ROWS * share), device="cpu")
    what = f"{key_count:,} {spread} {kind} keys x {width}, {share:.0%} cached"
    compare(
        what,
        lambda each: torch.index_select(whole, 0, each, out=out),
        cache,
        draw,
        out,
        3 if keys is None else 10,
    )


def fused_lookups(spread, dtype=np.float32, tables=26, samples=512, width=16):
    random = np.random.default_rng(0)
    wholes = [torch.from_numpy(random.random((ROWS, width), np.float32).astype(dtype)) for _ in range(tables)]
    out = torch.empty(tables, samples, width, dtype=wholes[0].dtype)
    outs = list(out)

    def draw():
        rows = draw_rows(random, spread, tables * samples).reshape(tables, samples)
        return list(torch.from_numpy(rows.copy())), torch.from_numpy(rows.copy())

    def one_by_one(batch):
        for whole, keys, part in zip(wholes, batch, outs, strict=True):
            torch.index_select(whole, 0, keys, out=part)

    cache = FusedCache([Table(f"t{n}", whole.numpy()) for n, whole in enumerate(wholes)], device="cpu")
    compare(
        f"{tables} {dtype.__name__} tables x {samples} {spread} keys x {width}",
        one_by_one,
        cache,
        draw,
        out,
        3,
    )


def all_lookups():
    for case in itertools.product((2000, 100_000), (16, 128), ("dense", "sparse")):
        lookups(*case)
    for spread, share in itertools.product(("power-law", "uniform"), (0.02, 0.2, 0.6, 1)):
        lookups(1_000_000, 16, "dense", spread, share)
    lookups(100_000, 16, "dense", "uniform")  # the worst case: each batch replaces most of the cache
    fused_lookups("power-law")
    fused_lookups("power-law", np.float16)
    fused_lookups("uniform")


def manual_example():
    """The HPS manual gives a median lookup of 0.228 ms on an older GPU. The aim is half of that on an H100."""
    plan = Plan(
        PowerLaw(ROWS, 1.2), frozenset(["embedding_cache"]), num_key=2000, iterations=1000, warmup=100
    )
    result = profile(plan)
    stages = {stage.name: stage for stage in result.stages}
    median_ms = stages["Lookup the embedding keys from Embedding Cache"].median
    on_gpu = result.device != "cpu"
    where = torch.cuda.get_device_name() if on_gpu else "the CPU (no GPU here)"
    report(
        f"HPS manual's example on {where}: median lookup", median_ms, "ms", at_most=0.114 if on_gpu else None
    )
    report(
        "HPS manual's example: mean hit rate (published 0.844)",
        stages["The hit rate of Embedding Cache"].mean,
    )


def reporting():
    meter = telemetry.table("benchmark")

    def stage(_):
        with meter.stage("lookup"):
            pass

    calls = {
        "count": lambda _: meter.count("l1", 900, 100),
        "time": lambda _: meter.time("miss", 0.001),
        "stage": stage,
    }
    if find_spec("fbgemm_gpu"):
        from warpwatch.probe.fbgemm import ReporterConfig

        reporter = ReporterConfig().create_reporter()

        def counted(step):
            for name, value in (
                ("num_calls", 64),
                ("num_unique_indices", 46208),
                ("num_unique_misses", 7360),
            ):
                reporter.report_data_amount(
                    step, "tbe.prefetch.cache_stats_by_data_size." + name, value, "table"
                )

        calls["FBGEMM's three L1 events together"] = counted
        calls["an FBGEMM duration"] = lambda step: reporter.report_duration(
            step, "total_prefetch_duration", 1.0
        )
    for name, call in calls.items():
        report(f"probe: {name}", 1e6 * cpu_seconds_each(call, range(200_000)), "us", at_most=5)


def curves():
    streams = {
        "the manual's example": (PowerLaw(ROWS, 1.2), 2000, 1000),
        "100 million rows, alpha 1.05": (PowerLaw(10**8, 1.05), 20_000, 150),
        "hot keys": (HotKey(2_000_000, 0.02, 0.9), 5000, 400),
    }
    for name, (keys, count, steps) in streams.items():
        random, sampler = np.random.default_rng(0), ReuseSampler()
        batches = [keys.draw(random, count) for _ in range(steps)]
        seconds = cpu_seconds_each(sampler.observe, list(map(torch.from_numpy, batches)))
        curve = build_curve([msgspec.convert(sampler.settle(), Reuse)], 0.95, None)
        error = max(abs(point.hit_rate - lru_hit_rate(batches, point.rows)) for point in curve.points[::-10])
        what = f"curve, {name}: {curve.sample_rate:.1%} sampled, {seconds / count * 1e9:.0f} ns a key"
        report(f"{what}; worst error", error, at_most=0.01)


def queries(ranks=64, tables=26, minutes=180):
    """Three hours of a 64-rank job on SQLite."""
    start = int(time.time()) // 60 * 60 - minutes * 60
    curve = Reuse(10**6, 10**4, [5000] * 160, 0.1)
    reports = [
        table(f"t{number}", l1=(900, 100), dram=(90, 10), miss_s=0.1, curve=curve) for number in range(tables)
    ]
    with tempfile.TemporaryDirectory() as folder:
        store = Store(sa.URL.create("sqlite", database=f"{folder}/db"))

        def send(minute):
            rows = [row(start + 60 * minute, *reports, rank=rank) for rank in range(ranks)]
            ingest(store, [Upload(batches=[batch(caches=rows)])])

        report("ingest: table-minutes a CPU-second", ranks * tables / cpu_seconds_each(send, range(minutes)))
        with store.read() as connection:
            for query in (describe_caches, miss_cost):
                ask = partial(query, connection, Selection(workflow="ads"), read_period(connection, "7d"))
                report(f"{query.__name__}: {ranks} ranks x {tables} tables", 1000 * median_seconds(ask), "ms")
        store.close()


def main():
    torch.set_num_threads(1)
    all_lookups()
    manual_example()
    reporting()
    curves()
    queries()


if __name__ == "__main__":
    main()
