"""Finds which exporters' metrics a server has, and writes the queries that read them."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ...core.errors import TooLarge
from ...core.intervals import cut
from ...core.times import DAY, HOUR
from ..exporters import COUNTERS, JOB_AS_VALUE, JOBSTATS, USER_AS_VALUE, WHOLE_CARDS_ONLY
from .client import Prometheus

FIRST_EXPORTER = 1_514_764_800  # 2018, when dcgm-exporter came out
_LONGEST_LOOK_S = 28 * DAY  # Mimir refuses a longer one, and VictoriaMetrics ignores its bounds
_ANY_METRIC = f'{{__name__=~"DCGM_FI_.+|{JOBSTATS}.+"}}'
_ON_CARDS = '{GPU_I_ID=""}'
# A GPU counts as seen while it has any of these. No one of them exists on every GPU.
_SIGNS_OF_A_GPU = ("gpu_util", "sm_active", "memory_used_mib")
_NOT_WORTH_A_QUERY = {"temperature_c"}  # no verdict rests on it


class Era(NamedTuple):
    """A period, and the exporters' metrics that have samples in it."""

    start: int
    end: int
    names: frozenset[str]

    @property
    def metrics(self) -> list[str]:
        """Our metrics that these give."""
        found = (COUNTERS[name].metric for name in COUNTERS if name in self.names)
        return [metric for metric in dict.fromkeys(found) if metric not in _NOT_WORTH_A_QUERY]

    def samples(self, step: int) -> str:
        """Write the query for each series' number of samples in each window."""
        return " or ".join(f"count_over_time({name}{window(step)})" for name in self._names(_SIGNS_OF_A_GPU))

    def values(self, metric: str, function: str, step: int) -> str:
        """Write the query for a metric in our units, from the best counter that each series has."""
        choices = []
        for name in self._names([metric]):
            selector, divisor = name + _ON_CARDS if name in WHOLE_CARDS_ONLY else name, COUNTERS[name].divisor
            choices.append(
                f"{function}({selector}{window(step)})" + (f" / {divisor}" if divisor != 1 else "")
            )
        return " or ".join(choices)

    def series_count(self) -> str:
        return f"count({' or '.join(self._names(_SIGNS_OF_A_GPU))})"

    def _names(self, metrics: Collection[str]) -> Iterable[str]:
        return (
            name for name, counter in COUNTERS.items() if counter.metric in metrics and name in self.names
        )


def window(step: int) -> str:
    """Write a range that is a millisecond short of a step.

    Before Prometheus 3 a range has both of its ends, so a sample on an edge would be in two windows.
    """
    return f"[{step * 1000 - 1}ms]"


def find_eras(prometheus: Prometheus, start: int, end: int) -> Iterator[Era]:
    """Yield the parts of a period that have GPUs' metrics, oldest first."""
    for first, last in cut(max(start, FIRST_EXPORTER), end, _LONGEST_LOOK_S):
        names = prometheus.label_values("__name__", _ANY_METRIC, first, last)
        era = Era(first, last, frozenset(names) & {*COUNTERS, JOB_AS_VALUE, USER_AS_VALUE})
        if set(era.metrics) & {*_SIGNS_OF_A_GPU}:
            yield era


def names_slurm_jobs(prometheus: Prometheus, era: Era) -> bool:
    """Say whether any series of an era tells which Slurm job held its GPU."""
    return JOB_AS_VALUE in era.names or bool(
        prometheus.label_values("hpc_job", _ANY_METRIC, era.start, era.end)
    )


def newest_samples(prometheus: Prometheus, era: Era) -> tuple[int, int]:
    """Find, to the hour, when an era's samples end, and how many series there were then, or 0 if that is unknown."""
    with suppress(TooLarge):
        for last in range(era.end, era.start, -DAY):
            for found in prometheus.query_range(era.series_count(), last - DAY + HOUR, last, HOUR):
                return min(era.end, int(found.times[-1]) + HOUR), int(found.values.max())
    return era.end, 0
