"""Reads the rows of a selection and a period as columns. Every ranking, of any grouping, starts here."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sqlalchemy as sa

from ....core.errors import TooLarge
from ....core.figures.metrics import US_PER_HOUR
from ....core.times import DAY
from ..access.sight import current_sight
from ..db.budget import NARROW_IT
from ..db.database import STATEMENTS_KEPT
from ..rollups.periods import Period, read_coverage
from ..rollups.tiling import tile
from ..usage.sums import LABEL_FILTERS, Among, Selection, by_label_set, usage_rows, within_data
from ..usage.tables import BY_JOB, BY_LABELS
from .blocks import JOB_KEYS, PLACES, kept_blocks, load_block
from .codes import Codes
from .fetching import Ints, check_row_count
from .rows import Part, Rows

# With any other filter, an index leads straight to the few rows, which is quicker than bringing all into memory.
_BROAD_FILTERS = frozenset(("team", "package", "model", "cluster", "workflows"))
_FEW_WORKFLOWS = 20
_FEW_ROWS = 20_000
_LONGEST_UNBOUNDED_S = 60 * DAY  # a longer period, such as one with no end, is cut to the days that have rows
_MOST_GPU_US = 2.0**62  # 146,000 GPU-years, past which a sum could overflow unnoticed


def read_rows(
    connection: sa.Connection,
    selection: Selection,
    periods: Sequence[Period],
    *,
    by_job: bool = False,
    step: int | None = None,
    by_job_in: Collection[int] = (),
) -> Rows:
    """Read the rows that tile some periods. A row's `t` lies in its period, or with a step is the step's start.

    Rows tell their job and host if `by_job`, and in the label sets whose ids are `by_job_in`.
    """
    if current_sight() or not _suits_memory(selection):
        codes = Codes()
        parts = _queried(connection, codes, selection, periods, by_job or bool(by_job_in), step)
    else:
        codes, blocks = _kept(connection, periods, by_job, step)
        apart = () if by_job else by_job_in
        parts = list(_counted(_selected(codes, blocks, selection, apart)))
        if apart:
            parts += _queried(connection, codes, Among.of_label_sets(selection, apart), periods, True, step)
    if sum(part.block[PLACES["gpu_us"]].sum(dtype=float) for part in parts) > _MOST_GPU_US:
        most_hours = _MOST_GPU_US / US_PER_HOUR
        raise TooLarge(f"the answer sums more than the limit of {most_hours:,.0f} GPU hours", NARROW_IT)
    return Rows(codes, _joined_if_few(parts), step)


def _suits_memory(selection: Selection) -> bool:
    if isinstance(selection, Among) and len(selection.workflows or ()) <= _FEW_WORKFLOWS:
        return False
    given = (name for name in selection.__struct_fields__ if getattr(selection, name) is not None)
    return _BROAD_FILTERS.issuperset(given)


def _joined_if_few(parts: list[Part]) -> list[Part]:
    """Make one block of a few rows, or of none, since each part has a fixed cost."""
    if len(parts) == 1 or sum(map(len, parts)) > _FEW_ROWS or len({len(part.block) for part in parts}) > 1:
        return parts
    blocks = [part.block if part.chosen is None else part.block[:, part.chosen] for part in parts]
    return [Part(np.concatenate(blocks or [np.empty((len(PLACES), 0), np.int64)], axis=1))]


def _queried(
    connection: sa.Connection,
    codes: Codes,
    selection: Selection,
    periods: Sequence[Period],
    by_job: bool,
    step: int | None,
) -> list[Part]:
    keys = [*(JOB_KEYS if by_job else ()), *(["t"] if step else ())]
    queries = ((_summed(usage_rows(connection, selection, each, keys, step=step)), each) for each in periods)
    return list(_counted(Part(load_block(connection, codes, query, each.start)) for query, each in queries))


@lru_cache(maxsize=STATEMENTS_KEPT)
def _summed(rows: sa.Subquery) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(by_label_set(rows))


def _kept(
    connection: sa.Connection, periods: Sequence[Period], by_job: bool, step: int | None
) -> tuple[Codes, Iterator[Ints]]:
    whole = Period(min(each.start for each in periods), max(each.end for each in periods))
    if whole.end - whole.start > _LONGEST_UNBOUNDED_S:
        whole = within_data(connection, whole)
    coverage, readable = read_coverage(connection), (BY_JOB if by_job else BY_LABELS).readable()
    rollups = [rollup for rollup in readable if (step or rollup.step) % rollup.step == 0]
    bounded = (Period(max(each.start, whole.start), min(each.end, whole.end)) for each in periods)
    tiles = [each for period in bounded for each in tile(rollups, coverage, period)]
    return kept_blocks(connection, tiles, by_job, step)


def _selected(
    codes: Codes, blocks: Iterable[Ints], selection: Selection, left_out: Collection[int]
) -> Iterator[Part]:
    """Pick the rows that have the selection's labels, but none of the label sets with these ids."""
    if not selection.narrows_labels and not left_out:
        yield from map(Part, blocks)
        return
    wanted = {name: [value] for name in LABEL_FILTERS if (value := getattr(selection, name)) is not None}
    flags = np.empty(0, bool)
    for block in blocks:
        if len(flags) < len(codes.label_sets.ids):  # loading it has added some
            flags = np.ones(len(codes.label_sets.ids), bool)
            for label, names in wanted.items():
                flags &= codes.sets_named(label, names)[: len(flags)]
            if isinstance(selection, Among) and selection.workflows is not None:
                flags &= codes.sets_named("workflow", selection.workflows)[: len(flags)]
            if selection.only_held:
                flags &= codes.labels["workflow"][: len(flags)] != 0
            apart = codes.label_sets.find(np.fromiter(left_out, np.int64))
            flags[apart[(apart >= 0) & (apart < len(flags))]] = False
        chosen = np.flatnonzero(flags.take(block[PLACES["labels"]]))
        # A copy of a few rows lets the block go when memory is short.
        yield Part(block.take(chosen, axis=1)) if 4 * len(chosen) < block.shape[1] else Part(block, chosen)


def _counted(parts: Iterable[Part]) -> Iterator[Part]:
    count = 0
    for part in parts:
        check_row_count(count := count + part.block.shape[1])
        yield part
