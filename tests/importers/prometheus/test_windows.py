from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpwatch.importers.prometheus.windows import Counts, Pieces, Timeline, place


@given(st.lists(st.integers(1, 40), min_size=1, max_size=12), st.sampled_from([5, 10, 20]))
def test_holders_in_turn_get_the_time_of_their_samples(lengths, per_window):
    lengths = [6 * per_window, *lengths, 6 * per_window]
    holder_of = np.repeat(np.arange(len(lengths)), lengths)
    window_of = np.arange(len(holder_of)) // per_window + 1
    counts = [
        Counts(holder, "target", *np.unique(window_of[holder_of == holder], return_counts=True))
        for holder in range(len(lengths))
    ]
    pieces = place(counts, np.zeros(len(lengths), int), window_of[-1] + 2, 300_000)
    held_ms = np.bincount(pieces.holder, pieces.end - pieces.start)
    assert held_ms.tolist() == pytest.approx([length * 300_000 / per_window for length in lengths])
    assert (pieces.start[1:] == pieces.end[:-1]).all()


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 20), st.integers(1, 10)), min_size=1))
def test_pieces_that_are_cut_apart_keep_their_time(stretches):
    gpu, start, length = np.array(stretches).T
    parts = Timeline(30).apart(Pieces(gpu, np.arange(len(gpu)), start, start + length))
    assert np.bincount(parts.holder, parts.end - parts.start).tolist() == length.tolist()
    distinct = sorted({*zip(parts.gpu, parts.start, parts.end, strict=True)})
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in pairwise(distinct))
