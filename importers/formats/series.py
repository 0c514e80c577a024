"""Joins series of one metric each, as Prometheus and Grafana give them, into a recording's rows."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ...core.errors import BadInput
from ...core.figures.metrics import BY_NAME
from ..exporters import COUNTERS, WHOLE_CARDS_ONLY, Device, device_of, owner_of
from ..recording.layout import OWNER, Column, ColumnNames

HOLDER_COLUMNS = ("host", "gpu", "model", "share", *OWNER)


class Meaning(NamedTuple):
    """What one series measures, and on whose GPU."""

    holder: tuple[str, ...]  # the cells of `HOLDER_COLUMNS`
    column: Column
    rank: int  # of two series for one cell, the lower is the better
    device: Device


def meaning_of(
    labels: Mapping[str, str], shown_as: str, names: ColumnNames, exporter_pods: Collection[str] = ()
) -> Meaning | None:
    """Read a series' labels. Give None for a metric that is of no use, and refuse one that has no name."""
    name, device = labels.get("__name__", ""), device_of(labels, exporter_pods)
    if column := names.given(shown_as) or names.given(name) or (not name and names.given("value")):
        rank = -1
    elif name in COUNTERS and not (device.instance and name in WHOLE_CARDS_ONLY):
        column, rank = Column(*COUNTERS[name]), list(COUNTERS).index(name)
    elif name:
        return None
    else:
        raise BadInput(
            f"the series {shown_as[:60]!r} does not name its metric",
            "say which it is, as with --column value=sm_active, or value%=gpu_util for per cent",
        )
    if column.name not in BY_NAME:
        raise BadInput(f"the series {shown_as[:60]!r} cannot be {column.name}", "map it to a metric")
    if not device.gpu or not device.share:
        raise BadInput(
            f"the series {shown_as[:60]!r} does not say which GPU it is, or how large a MIG slice",
            "query it without aggregation, or keep the labels Hostname, UUID, GPU_I_ID and GPU_I_PROFILE",
        )
    owner = owner_of(labels, exporter_pods)
    holder = (
        device.host,
        device.gpu,
        device.model,
        "" if device.share == 1 else f"{device.share:.9f}",
        *(getattr(owner, f) for f in OWNER),
    )
    return Meaning(holder, column, rank, device)


def without_sliced_cards(meanings: list[Meaning | None]) -> list[Meaning | None]:
    """Leave out the series of cards whose MIG slices have their own."""
    sliced = {(each.device.host, each.device.card) for each in meanings if each and each.device.instance}
    return [
        each
        if each and (each.device.instance or (each.device.host, each.device.card) not in sliced)
        else None
        for each in meanings
    ]
