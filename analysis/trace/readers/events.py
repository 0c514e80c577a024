"""The fields of a trace event that the analysis reads. The decoder skips the rest."""

from math import nan
from typing import Any

import msgspec


class Args(msgspec.Struct, frozen=True, gc=False):
    """Any type may turn up here, since users' own annotations share these keys."""

    correlation: Any = nan
    external_id: Any = msgspec.field(default=0, name="External id")
    old_external_id: Any = msgspec.field(default=nan, name="external id")
    device: Any = None
    stream: Any = None
    registers: Any = msgspec.field(default=nan, name="registers per thread")
    shared_memory: Any = msgspec.field(default=nan, name="shared memory")
    blocks_per_sm: Any = msgspec.field(default=nan, name="blocks per SM")
    warps_per_sm: Any = msgspec.field(default=nan, name="warps per SM")
    grid: Any = None
    block: Any = None
    bytes: Any = nan
    name: Any = None
    value: Any = None


NO_ARGS = Args()


class Event(msgspec.Struct, gc=False):
    ph: str
    cat: str | None = None
    name: str = ""
    pid: int | float | str | None = None
    tid: int | float | str | None = None
    ts: float | None = None
    dur: float | None = None
    args: Args | None = None
