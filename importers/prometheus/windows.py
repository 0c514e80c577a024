"""Works out who held each GPU when, from how many samples each holder's series has in each window.

All of it is done on arrays for the whole fleet at once. Times are milliseconds.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

MISSED_SCRAPES = 2  # in a window, that do not make a gap yet
_HEAD, _MIDDLE, _TAIL = range(3)


class Counts(NamedTuple):
    """One series' number of samples in each window that has any."""

    holder: int
    target: Hashable  # what was scraped: its series share an interval
    windows: np.ndarray
    samples: np.ndarray


class Pieces(NamedTuple):
    """Stretches of one GPU's time within one window. Each array has an entry for each piece."""

    gpu: np.ndarray
    holder: np.ndarray
    start: np.ndarray
    end: np.ndarray

    def where(self, chosen: np.ndarray) -> "Pieces":
        return Pieces(*(column[chosen] for column in self))


class Timeline:
    """Lays the GPUs' times end to end on one axis, so that one search serves them all."""

    def __init__(self, length: int) -> None:
        self._stride = length + 1

    def _at(self, gpu: np.ndarray, moment: np.ndarray) -> np.ndarray:
        return gpu * self._stride + moment

    def _cut(self, pieces: Pieces, places: np.ndarray) -> Pieces:
        """Cut the pieces at these places of the axis, which are in order and distinct."""
        first = np.searchsorted(places, self._at(pieces.gpu, pieces.start), "right")
        cuts = np.searchsorted(places, self._at(pieces.gpu, pieces.end)) - first
        if not cuts.any():
            return pieces
        source = np.repeat(np.arange(len(cuts)), cuts + 1)
        nth = np.arange(len(source)) - np.searchsorted(source, source)
        parts = pieces.where(source)
        later = np.flatnonzero(nth)
        parts.start[later] = parts.end[later - 1] = (
            places[first[source[later]] + nth[later] - 1] % self._stride
        )
        return parts

    def cut_by(self, pieces: Pieces, over: Pieces) -> Pieces:
        """Cut the pieces where those of `over` begin and end."""
        return self._cut(pieces, np.union1d(self._at(over.gpu, over.start), self._at(over.gpu, over.end)))

    def covering(self, pieces: Pieces, over: Pieces) -> np.ndarray:
        """Give the holder in `over`, whose pieces are disjoint, at each piece's start, or -1."""
        if not len(over.gpu):
            return np.full(len(pieces.gpu), -1)
        over, places = self._ordered(over), self._at(pieces.gpu, pieces.start)
        begun = np.searchsorted(self._at(over.gpu, over.start), places, "right") - 1
        return np.where((begun >= 0) & (places < self._at(over.gpu, over.end)[begun]), over.holder[begun], -1)

    def apart(self, pieces: Pieces) -> Pieces:
        """Cut the pieces so that any two of one GPU are the same stretch or disjoint, and put them in order."""
        pieces = self._ordered(pieces)
        starts, ends = self._at(pieces.gpu, pieces.start), self._at(pieces.gpu, pieces.end)
        if (starts[1:] >= ends[:-1]).all():
            return pieces
        return self._ordered(self.cut_by(pieces, pieces))

    def stretches(self, pieces: Pieces) -> np.ndarray:
        """Number the stretches of pieces that are `apart`."""
        return np.cumsum(changes(self._at(pieces.gpu, pieces.start))) - 1

    def _ordered(self, pieces: Pieces) -> Pieces:
        return pieces.where(np.argsort(self._at(pieces.gpu, pieces.start), kind="stable"))


def changes(*columns: np.ndarray) -> np.ndarray:
    """Mark the first entry, and each one that differs from the one before in any column."""
    changed = np.zeros(len(columns[0]), bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def _samples_per_window(counts: Sequence[Counts]) -> dict[Hashable, float]:
    """Estimate how many samples each target gives in a whole window."""
    inner = defaultdict(list)
    for series in counts:
        inner[series.target].append(series.samples[1:-1])
    usual = {target: _usual(np.concatenate(samples)) for target, samples in inner.items()}
    known = [samples for samples in usual.values() if samples]
    otherwise = float(np.median(known)) if known else max(series.samples.max() for series in counts)
    return {target: samples or otherwise for target, samples in usual.items()}


def _usual(samples: np.ndarray) -> float:
    """Give the mean count of the windows that are whole. A mean, since an interval need not divide a window."""
    if not len(samples):
        return 0.0
    # Not the median: where jobs are short, most of a series' windows may be parts.
    high = np.sort(samples)[len(samples) * 3 // 4]
    return float(samples[abs(samples - high) <= 1].mean())


def windows_between_samples(counts: Sequence[Counts], gpu_of: np.ndarray, windows: int) -> int:
    """Say how many windows usually lie from one of a GPU's samples to its next: 1, unless they are too short."""
    seen = np.zeros((gpu_of.max() + 1, windows), bool)
    for series in counts:
        seen[gpu_of[series.holder], series.windows] = True
    gpu, window = np.nonzero(seen)
    steps = np.sort(np.diff(window)[gpu[1:] == gpu[:-1]])
    # Not the median: scrapes every 7 minutes leave a window of 5 empty after only two samples of five.
    return int(steps[len(steps) * 17 // 20]) if len(steps) else 1


def place(counts: Sequence[Counts], gpu_of: np.ndarray, windows: int, step: int) -> Pieces:
    """Give each holder the part of each window that its samples cover.

    A holder that was there in the window before has the head of this one, and one that is there in the next
    has its tail. So the first and the last window only serve as neighbours, and time 0 is the second's start.
    """
    whole = _samples_per_window(counts)
    lengths = [len(series.windows) for series in counts]
    holder, window, cover, per_window = _by_holder(
        np.repeat([series.holder for series in counts], lengths),
        np.concatenate([series.windows for series in counts]),
        np.concatenate([series.samples for series in counts]),
        np.repeat([whole[series.target] for series in counts], lengths),
        np.repeat(np.arange(len(counts)), lengths),
        windows,
    )
    before, after = _neighbours(holder, window)
    side = np.where(before, _HEAD, np.where(after, _TAIL, _MIDDLE))
    cell = gpu_of[holder] * windows + window  # one GPU's one window
    order = np.argsort(cell * 3 + side, kind="stable")
    holder, window, cover, per_window, side, cell, throughout = (
        column[order] for column in (holder, window, cover, per_window, side, cell, before & after)
    )
    opens = changes(cell)
    firsts, nth_cell = np.flatnonzero(opens), np.cumsum(opens) - 1
    total = np.add.reduceat(cover, firsts)
    in_turn, unbroken = _judge_cells(gpu_of[holder[firsts]], window[firsts], total, per_window[firsts])

    # Holders that took turns follow one another, and a gap lies before those that stay.
    scale = np.where(unbroken, 1 / total, 1)[nth_cell]
    running = np.cumsum(cover)
    turn_end = (running - (running - cover)[firsts][nth_cell]) * scale
    turn_end += (side == _TAIL) * (1 - total[nth_cell] * scale)
    # Those that held the GPU together overlap.
    length = np.where(throughout & ((1 - cover) * per_window <= MISSED_SCRAPES), 1, np.minimum(cover, 1))
    overlap_start = (1 - length) * side / 2

    in_turn = in_turn[nth_cell]
    start = np.where(in_turn, turn_end - cover * scale, overlap_start)
    end = np.where(in_turn, turn_end, overlap_start + length)
    # To whole seconds, so that the arithmetic's noise leaves no slivers.
    start, end = (
        (window - 1) * step + np.rint(part * (step // 1000)).astype(int) * 1000 for part in (start, end)
    )
    pieces = Pieces(gpu_of[holder], holder, start, end)
    return pieces.where((window > 0) & (window < windows - 1) & (start < end))


def _by_holder(
    holder: np.ndarray,
    window: np.ndarray,
    samples: np.ndarray,
    per_window: np.ndarray,
    series: np.ndarray,
    windows: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Join one holder's series. Those of replicas repeat each other, but one may also end where another begins."""
    before, after = _neighbours(series, window)
    key = holder * windows + window
    order = np.argsort(key, kind="stable")
    firsts = np.flatnonzero(changes(key[order]))
    cover = samples / per_window
    kinds = (before & after, before & ~after, ~before & ~after, ~before & after)
    staying, *in_turn = (np.maximum.reduceat((cover * kind)[order], firsts) for kind in kinds)
    one = order[firsts]
    return holder[one], window[one], np.maximum(staying, np.minimum(sum(in_turn), 1)), per_window[one]


def _neighbours(whose: np.ndarray, window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Say of entries in order whether the same one has an entry in the window before, and in the one after."""
    follows = (whose[1:] == whose[:-1]) & (window[1:] == window[:-1] + 1)
    return np.append(False, follows), np.append(follows, False)


def _judge_cells(
    gpu: np.ndarray, window: np.ndarray, cover: np.ndarray, per_window: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Say of each GPU's window whether its holders took turns, and whether it is free of gaps."""
    samples = cover * per_window
    most = np.ceil(per_window - 0.05) + (per_window >= 4)  # jitter moves a sample over a window's edge
    before, after = _neighbours(gpu, window)
    # As many as in both neighbours is all there were, though the scrape interval was changed.
    steady = (abs(samples - np.roll(samples, 1)) < 1.01) & (abs(samples - np.roll(samples, -1)) < 1.01)
    nearly_all = per_window - samples <= MISSED_SCRAPES + 0.05
    return samples <= most + 0.01, (per_window - samples < 0.9) | (before & after & (steady | nearly_all))
