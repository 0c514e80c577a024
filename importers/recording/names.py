"""Turns a recording's cells into the names that its time is filed under."""

import re
import unicodedata
from functools import lru_cache
from typing import get_args

from msgspec.structs import replace

from ...core.records import Cause, Owner
from ...core.text import clean_name, from_spreadsheet_safe
from ...core.wire.batch import Charge
from ...core.wire.naming import IMPORTED
from ..exporters import max_warps_of
from .layout import LABELS, OWNER

_WHOLE_NUMBER = re.compile(r"([0-9]+|[1-9][0-9]{0,2}(?:[,'’\s][0-9]{3})+)(?:\.0)?")
_CAUSES: dict[str, Cause] = {cause: cause for cause in get_args(Cause)}


def name_in(cell: str) -> str:
    """Return the name in a cell, trimmed, normalised and safe to store."""
    return clean_name(unicodedata.normalize("NFC", from_spreadsheet_safe(cell.strip())))


def id_in(cell: str) -> str:
    """Return the id in a cell. Whole numbers come back from pandas as 7.0, and from spreadsheets as 48,227."""
    text = name_in(cell)
    found = _WHOLE_NUMBER.fullmatch(text)
    return re.sub("[^0-9]", "", found[1]) if found else text


@lru_cache(maxsize=256)
def charge_of(default_workflow: str, gpu: str, labels: tuple[str, ...], shared: bool) -> Charge:
    """Build the `Charge` that a row's time is filed under, from its cells for `LABELS`."""
    return replace(_on_any_gpu(default_workflow, labels), gpu=gpu, shared=shared)


@lru_cache(maxsize=4096)
def _on_any_gpu(default_workflow: str, labels: tuple[str, ...]) -> Charge:
    cells = {
        name: id_in(cell) if name == "job" else cell and name_in(cell)
        for name, cell in zip(LABELS, labels, strict=True)
    }
    unnamed = f"{cells['user']}/(unnamed)" if cells["user"] else ""
    cells["workflow"] = cells["workflow"] or clean_name(default_workflow or cells["job"] or unnamed)
    cause = _CAUSES.get(cells["cause"].lower(), "")
    owner = Owner(**{name: cells[name] for name in OWNER})
    source = clean_name(cells["source"].lower())
    source = f"{source} file" if source == IMPORTED else source  # so that a file never passes for an import
    return Charge(
        "", owner, cells["model"], int(cells["max_warps"] or max_warps_of(cells["model"])), source, cause
    )
