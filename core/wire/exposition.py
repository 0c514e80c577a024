"""Writes gauges in Prometheus's text format, for the server and the daemon."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Gauge(NamedTuple):
    """One metric to expose.

    Each row is the labels' values and then the figure. An unknown figure leaves a gap.
    """

    name: str
    help: str
    labels: Sequence[str]
    rows: Iterable[Sequence]


class _Page(NamedTuple):
    families: list

    def collect(self) -> list:
        return self.families


def expose(gauges: Iterable[Gauge]) -> bytes:
    """Return the page that Prometheus scrapes, with `warpwatch_` before each name."""
    # Late, since every local command loads the routes.
    from prometheus_client.core import GaugeMetricFamily
    from prometheus_client.exposition import generate_latest

    page = _Page([])
    for gauge in gauges:
        family = GaugeMetricFamily(f"warpwatch_{gauge.name}", gauge.help, labels=gauge.labels)
        for *labels, value in gauge.rows:
            if value is not None:
                family.add_metric(list(map(str, labels)), value)
        page.families.append(family)
    return generate_latest(page)
