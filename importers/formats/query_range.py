"""Reads saved answers of Prometheus' `query_range`, one or several in a row."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec

from ...core.errors import BadInput, TooLarge
from ..recording import table
from ..recording.layout import ColumnNames
from ..recording.table import Block, Notes
from .series import HOLDER_COLUMNS, meaning_of, without_sliced_cards

MOST_CHARACTERS = 64 << 20  # it is read whole


class _Series(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, str | float]]


def recognises(head: Sequence[str], _: ColumnNames) -> bool:
    starts = "".join(line[:100] for line in head)
    return starts.lstrip().startswith("{") or '"resultType"' in starts


def read(lines: Iterator[str], names: ColumnNames, notes: Notes) -> Iterator[Block]:
    found = [series for answer in _answers(_whole(lines)) for series in _series_in(answer)]
    pods = {series.metric.get("pod", "") for series in found if "exported_pod" in series.metric} - {""}
    shown = [series.metric.get("__name__") or json.dumps(series.metric) for series in found]
    meanings = [
        meaning_of(series.metric, name, names, pods) for series, name in zip(found, shown, strict=True)
    ]
    notes.ignored_columns = sorted({name for name, each in zip(shown, meanings, strict=True) if not each})
    usable = [
        (each, series) for each, series in zip(without_sliced_cards(meanings), found, strict=True) if each
    ]
    rows: dict[tuple[float, tuple[str, ...]], dict[str, str]] = defaultdict(dict)
    for meaning, series in sorted(usable, key=lambda pair: -pair[0].rank):
        for moment, value in series.values:
            rows[moment, meaning.holder][meaning.column.name] = _scaled(value, meaning.column.divisor)
    metrics = {name for values in rows.values() for name in values}
    ordered = iter(sorted(rows))
    while keys := list(islice(ordered, table.BLOCK_ROWS)):
        times, holders = zip(*keys, strict=True)
        columns = dict(zip(HOLDER_COLUMNS, zip(*holders, strict=True), strict=True))
        columns |= {name: tuple(rows[key].get(name, "") for key in keys) for name in metrics}
        yield Block({"timestamp": [f"{moment:.3f}" for moment in times], **columns}, [1] * len(keys), {}, ",")


def _whole(lines: Iterator[str]) -> str:
    pieces, length = [], 0
    for piece in lines:
        pieces.append(piece)
        if (length := length + len(piece)) > MOST_CHARACTERS:
            raise TooLarge(f"it is over the limit of {MOST_CHARACTERS >> 20} MiB", "use `warpwatch import`")
    return "".join(pieces).strip()


def _answers(text: str) -> Iterator[object]:
    """Around an answer may stand a comment, a code fence, or the headers that `curl -i` prints."""
    decoder, place = json.JSONDecoder(), 0
    while (place := text.find("{", place)) >= 0:
        try:
            answer, place = decoder.raw_decode(text, place)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"it is not whole JSON ({error})", "save the answer again") from None
        yield answer


def _series_in(answer: object) -> list[_Series]:
    match answer:
        case {"data": {"resultType": "matrix", "result": result}} | {
            "resultType": "matrix",
            "result": result,
        }:
            try:
                return msgspec.convert(result, list[_Series])
            except msgspec.ValidationError as error:
                raise BadInput(f"it is not an answer of query_range ({error})", "save it unchanged") from None
        case {"error": str(said)}:
            raise BadInput(f"it is a refusal ({said[:200]})", "correct the query")
    raise BadInput("it is JSON, but has no range of samples", "save an answer of /api/v1/query_range")


def _scaled(value: str | float, divisor: float) -> str:
    try:
        number = float(value) / divisor
    except ValueError:
        raise BadInput(
            f"the value {str(value)[:40]!r} is not a number", "save the answer unchanged"
        ) from None
    return f"{number:.9f}" if abs(number) < 1e30 else ""
