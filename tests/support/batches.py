"""Batches for tests, made by the daemon's own aggregation."""

import itertools

from warpwatch.core.figures.metrics import NAMES
from warpwatch.core.records import Owner
from warpwatch.core.wire.batch import FORMAT, Batch, Charge, Mark, Receipt, Upload
from warpwatch.daemon.aggregate import Aggregator

START = 1_767_225_600  # 2026-01-01T00:00Z
_streams = itertools.count()


def use(
    workflow, minutes=60, *, at=START, gpu="0", model="H100", max_warps=64, cause="", share=1.0, **fields
):
    """One GPU held for some minutes. `fields` are metrics, or fields of the owner."""
    values = tuple(fields.pop(name, None) for name in NAMES)
    owner = Owner(workflow=workflow, **({"job": f"{workflow}-1"} if workflow else {}) | fields)
    length_us = round(minutes * 60e6)
    charge = Charge(gpu, owner, model, max_warps, "gpm", cause, share < 1)
    return charge, at * 10**6, at * 10**6 + length_us, round(length_us * share), values


def batch(*uses, host="node1", mark=None, coarse=False, **fields):
    sums = Aggregator(coarse=coarse)
    for entry in uses:
        sums.add(*entry)
    charges, rows = sums.drain()
    mark = mark or Mark(f"test{next(_streams)}", 1)
    return Batch(version=FORMAT, host=host, mark=mark, charges=charges, rows=rows, **fields)


def send(client, *batches, **fields):
    return client.post("/ingest", Receipt, Upload(batches=list(batches), **fields))
