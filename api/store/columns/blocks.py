"""Loads stored rows as blocks of columns, and keeps those of whole steps for as long as their stamps hold."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import sqlalchemy as sa

from ....core.figures.metrics import JUDGED_NAMES, NAMES, RANKED
from ....core.intervals import cut
from ..db.database import STATEMENTS_KEPT
from ..rollups.periods import FOREVER
from ..rollups.tiling import Tile, select_tiles
from ..usage.revisions import LABELS, Moment, read_stamps, wait_for_stamped_rows
from ..usage.sums import by_label_set
from .codes import Codes
from .fetching import Ints, fetch_columns

AMOUNTS = ("gpu_us", *NAMES[:RANKED], *JUDGED_NAMES)
JOB_KEYS = ("job", "host")
# A block is a matrix with one line for each of these. The last two are there only where jobs are kept apart.
PLACES = {name: place for place, name in enumerate(("t", "labels", "measured", *AMOUNTS, *JOB_KEYS))}
MOST_BYTES = 1 << 30
MOST_CODES = 4_000_000  # past which those of rows that are no longer kept are worth starting again for
_BYTES_FOR_EACH = 1000  # which keeps empty blocks from piling up
_FEW_STEPS = 16


def load_block(connection: sa.Connection, codes: Codes, query: sa.Select[*tuple[Any, ...]], t: int) -> Ints:
    """Fetch rows as a block. Those that do not say their time get `t`, which is also the parameter `start`."""
    columns = fetch_columns(connection, query, start=t)
    block = np.zeros(
        (len(PLACES) - (0 if "job" in columns else len(JOB_KEYS)), len(columns["labels"])), np.int64
    )
    block[PLACES["t"]] = columns.pop("t", t)
    for name in ("measured", *AMOUNTS):  # first, so that the label sets can reuse their memory
        if (values := columns.pop(name)).any():  # zeros that are never written take none
            block[PLACES[name]] = values
    for name, values in codes.encoded(connection, columns).items():
        block[PLACES[name]] = values
    # On Citus, a row that is being committed may be seen before its label set.
    labelled = block[PLACES["labels"]] >= 0
    return block if labelled.all() else block.compress(labelled, axis=1)


class _Key(NamedTuple):
    tile: Tile  # one step of rows, or a stretch of coarse samples
    by_job: bool


class _Kept(NamedTuple):
    stamps: tuple[int, ...]
    block: Ints


class KeptBlocks:
    """The blocks that one process has read from one database since its rules last changed."""

    def __init__(self, labels_stamp: int) -> None:
        self.labels_stamp, self.codes = labels_stamp, Codes()
        self._kept: OrderedDict[_Key, _Kept] = OrderedDict()  # the one that was used longest ago comes first
        self._bytes = 0
        self._changing = threading.Lock()
        self._loading: WeakValueDictionary[_Key, threading.Lock] = WeakValueDictionary()

    def blocks(
        self, connection: sa.Connection, keys: Sequence[_Key], stamps: dict[Moment, int]
    ) -> Iterator[Ints]:
        """Yield the blocks that have rows. The stamps were read first, so rows are never older than theirs."""
        missing = {}
        for key in keys:
            _, step, start, end, _ = key.tile
            current = tuple([stamps.get((step, t), 0) for t in range(start - start % step, end, step)])
            if (block := self._get(key, current)) is None:
                missing[key] = current
            elif block.size:
                yield block
        if not missing:
            return
        wait_for_stamped_rows(connection)
        empty = _empty_steps(connection, list(missing))
        for key, current in missing.items():
            with self._changing:
                loading = self._loading.setdefault(key, threading.Lock())
            with loading:  # requests that need the same rows then load them once
                if (block := self._get(key, current)) is None:
                    block = (
                        np.empty(0, np.int64)
                        if key in empty
                        else load_block(connection, self.codes, _query(key), key.tile.start)
                    )
                    self._put(key, _Kept(current, block))
            if block.size:
                yield block

    def _get(self, key: _Key, stamps: tuple[int, ...]) -> Ints | None:
        with self._changing:
            kept = self._kept.get(key)
            if kept is None or kept.stamps != stamps:
                return None
            self._kept.move_to_end(key)
            return kept.block

    def _put(self, key: _Key, kept: _Kept) -> None:
        kept.block.flags.writeable = False
        with self._changing:
            if old := self._kept.pop(key, None):
                self._bytes -= old.block.nbytes + _BYTES_FOR_EACH
            self._kept[key] = kept
            self._bytes += kept.block.nbytes + _BYTES_FOR_EACH
            while self._bytes > MOST_BYTES:
                self._bytes -= self._kept.popitem(last=False)[1].block.nbytes + _BYTES_FOR_EACH


_by_engine: WeakKeyDictionary[sa.Engine, KeptBlocks] = WeakKeyDictionary()


def kept_blocks(
    connection: sa.Connection, tiles: Sequence[Tile], by_job: bool, step: int | None
) -> tuple[Codes, Iterator[Ints]]:
    """Give all rows of some tiles, from memory as far as they have not changed. No block spans two of `step`."""
    stamps = read_stamps(connection, [(tile.step, tile.start, tile.end) for tile in tiles])
    labels_stamp, kept = stamps.get(LABELS, 0), _by_engine.get(connection.engine)
    if kept is None or kept.labels_stamp != labels_stamp or len(kept.codes) > MOST_CODES:
        _by_engine[connection.engine] = kept = KeptBlocks(labels_stamp)
    keys = [
        _Key(Tile(tile.table, tile.step, start, end, tile.coarse), by_job)
        for tile in tiles
        for start, end in cut(tile.start, tile.end, (step or FOREVER) if tile.coarse else tile.step)
    ]
    return kept.codes, kept.blocks(connection, keys, stamps)


def _query(key: _Key) -> sa.Select[*tuple[Any, ...]]:
    # One statement serves all of a rollup's steps, since building it takes longer than reading a small one.
    return _statement(key if key.tile.coarse else key._replace(tile=key.tile._replace(start=0, end=FOREVER)))


@lru_cache(maxsize=STATEMENTS_KEPT)
def _statement(key: _Key) -> sa.Select[*tuple[Any, ...]]:
    one_step = [] if key.tile.coarse else [key.tile.table.c.t == sa.bindparam("start")]
    names = ["labels", "measured", *AMOUNTS, *(JOB_KEYS if key.by_job else ())]
    rows = select_tiles([key.tile], names, lambda _: one_step, measured_bits=(1 << RANKED) - 1)
    is_finer = any(name in key.tile.table.c and name not in names for name in ("gpu", "job"))
    return sa.select(by_label_set(rows) if is_finer else rows)


def _empty_steps(connection: sa.Connection, keys: Sequence[_Key]) -> set[_Key]:
    """Find the steps with no rows among many, such as those between two loads that are years apart."""
    alike: dict[Tile, list[_Key]] = defaultdict(list)
    for key in keys:
        if not key.tile.coarse:
            alike[key.tile._replace(start=0, end=0)].append(key)
    empty = set()
    for tile, steps in alike.items():
        if len(steps) > _FEW_STEPS:
            columns = tile.table.c
            of_step = [columns.step == tile.step] if "step" in columns else []
            first_from = sa.select(sa.func.min(columns.t)).where(*of_step, columns.t >= sa.bindparam("start"))
            t = -1
            for key in sorted(steps, key=lambda key: key.tile.start):
                if t is not None and t < key.tile.start:
                    t = connection.scalar(first_from, {"start": key.tile.start})
                if t != key.tile.start:
                    empty.add(key)
    return empty
