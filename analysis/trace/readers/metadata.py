"""The top-level keys of a trace, read even when the text around them is damaged."""

import json
import re
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from .repair import repair

Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]

_LONGEST_SALVAGED = 2**22
_LOG_LINE = re.compile(r"^[ \t]*(?:[A-Za-z]{1,9}[:\d]|\[[A-Z\d]+[ :\-]).*$", re.MULTILINE)
_scan_value = json.JSONDecoder(strict=False).raw_decode


class Properties(Struct, rename="camel"):
    """One GPU's limits. Zero is a figure that the trace leaves out."""

    id: int = 0
    name: str | None = None
    compute_major: Count = 0
    compute_minor: Count = 0
    num_sms: Count = 0
    warp_size: Count = 32
    max_threads_per_multiprocessor: Count = 0
    regs_per_block: Count = 0
    regs_per_multiprocessor: Count = 0
    shared_mem_per_multiprocessor: Count = 0


class Distributed(Struct):
    rank: int | None = None
    world_size: int | None = None


class Capture(Struct):
    window_start_ns: Count
    window_end_ns: Count
    steps: Count | None = None


class Metadata(Struct):
    gpus: dict[int, Properties]
    distributed: Distributed
    capture: Capture | None
    base_time_ns: int
    damaged: bool


def read_metadata(before: bytes, after: bytes) -> Metadata:
    """From the text on either side of the events."""
    text = (before + b"]" + after).decode(errors="replace") if before else "{}"
    try:
        keys, damaged = json.loads(text, strict=False), False
    except (ValueError, RecursionError):
        keys, damaged = _salvage(text), True

    def read(key: str, kind: Any) -> Any:
        nonlocal damaged
        try:
            return msgspec.convert(keys.get(key), kind | None, strict=False)
        except msgspec.ValidationError:
            damaged = True
            return None

    return Metadata(
        gpus={gpu.id: gpu for gpu in read("deviceProperties", list[Properties]) or []},
        distributed=read("distributedInfo", Distributed) or Distributed(),
        capture=read("warpwatch", Capture),
        base_time_ns=read("baseTimeNanoseconds", Count) or 0,
        damaged=damaged,
    )


def _salvage(text: str) -> dict[str, Any]:
    text, keys = _LOG_LINE.sub("", text), {}
    for key in ("deviceProperties", "distributedInfo", "warpwatch", "baseTimeNanoseconds"):
        if found := re.search(rf'"{key}"\s*:\s*', text):
            rest = text[found.end() : found.end() + _LONGEST_SALVAGED]
            keys[key] = _first_value(rest) or _first_value(repair(rest.encode()))
    return keys


def _first_value(text: str) -> Any:
    try:
        value, end = _scan_value(text)
    except (ValueError, RecursionError):
        return None
    return value if end < len(text) else None  # a number at the very end may have lost digits
