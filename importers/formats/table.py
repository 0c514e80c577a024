"""The table of file formats, each known by its first lines."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from ..recording.layout import ColumnNames
from ..recording.table import Block, Notes, read_csv
from ..text_file import MOST_TITLE_LINES
from . import dcgmi_dmon, grafana, query_range, smi_dmon, smi_query
from .spaced import as_shown


class Format(NamedTuple):
    name: str
    recognises: Callable[[Sequence[str], ColumnNames], bool]
    read: Callable[[Iterator[str], ColumnNames, Notes], Iterator[Block]]


RECORDING = Format("recording", lambda *_: True, read_csv)
# The first that recognises a file reads it.
FORMATS = (
    Format("query_range", query_range.recognises, query_range.read),
    Format("dcgmi dmon", dcgmi_dmon.recognises, dcgmi_dmon.read),
    Format("nvidia-smi dmon", smi_dmon.recognises, smi_dmon.read),
    Format("nvidia-smi", smi_query.recognises, smi_query.read),
    Format("Grafana", grafana.recognises, grafana.read),
    RECORDING,
)


def find_format(lines: Iterator[str], names: ColumnNames) -> tuple[Format, Iterator[str]]:
    """Pick a file's format, and give back all of its lines."""
    head = list(islice(lines, MOST_TITLE_LINES))
    plain = list(map(as_shown, head))
    return next(each for each in FORMATS if each.recognises(plain, names)), chain(head, lines)
