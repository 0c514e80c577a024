"""Works out a workflow's or job's load on CPUs and storage, and the likely cause of its starvation.

Each function takes `Totals` of all the metrics.
"""

import msgspec

from ...core.answers.job_load import InputOutput
from ...core.figures.metrics import BY_NAME, GPU_UTIL, NAMES, RANKED, Totals
from ...core.figures.starvation import Starvation, likely_cause
from ...core.records import JobLoad
from ..store.caches.sums import miss_cost
from ..store.db.database import Connection
from ..store.rollups.periods import Period
from ..store.usage.sums import Selection

_COUNT_PIPES = ("read_mib_s", "write_mib_s")  # release 0.1.0 measured these, and they say nothing of storage


def mean_figures(totals: Totals) -> dict[str, float | None]:
    """Give the mean of each metric that the ranking leaves out, by name."""
    return {
        name: totals.mean(index)
        for index, name in enumerate(NAMES)
        if index >= RANKED and name not in _COUNT_PIPES
    }


def input_output(totals: Totals) -> InputOutput | None:
    """Total the bytes that storage supplied and took, or return None if no load was measured."""
    load = _load(totals)
    if load == JobLoad():
        return None
    mib = (totals.integral(BY_NAME[name].id) for name in ("disk_read_mib_s", "disk_write_mib_s"))
    read, written = (None if amount is None else round(amount * 2**20) for amount in mib)
    return InputOutput(read, written, bool(load.network_fs))


def find_starvation(
    connection: Connection, selection: Selection, period: Period, totals: Totals
) -> Starvation | None:
    """Name what most likely keeps an underfed selection's GPUs waiting, or return None if nothing stands out."""
    miss_rate, miss_time = miss_cost(connection, selection, period) or (None, None)
    return likely_cause(
        _load(totals), gpu_util=totals.mean(GPU_UTIL), cache_miss_rate=miss_rate, cache_miss_time=miss_time
    )


def _load(totals: Totals) -> JobLoad:
    return msgspec.convert(mean_figures(totals), JobLoad)
