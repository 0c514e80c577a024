import os
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.caches import lru_counts, lru_hit_rate
from warpwatch.core.errors import BadInput
from warpwatch.workloads.cache import clocks, tiers
from warpwatch.workloads.cache.embedding import EmbeddingCache
from warpwatch.workloads.cache.index import SparseIndex
from warpwatch.workloads.cache.keys import PowerLaw
from warpwatch.workloads.cache.table import Table, write_table

pytestmark = pytest.mark.usefixtures("meters")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
ANY_KEY = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([-(2**63), -1, 0, 2**63 - 1])


def numbered(rows, **fields):
    return Table("t", np.arange(rows * 2, dtype=np.float32).reshape(rows, 2), **fields)


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=150)
@given(data=st.data())
def test_every_row_is_the_tables_own(tmp_path_factory, device, data):
    sparse = st.lists(ANY_KEY, min_size=1, max_size=40, unique=True)
    keys = data.draw(sparse | st.integers(1, 40).map(lambda rows: list(range(rows))))
    folder = tmp_path_factory.mktemp("table")
    write_table(folder, np.array(keys), 3, seed=0)
    table = Table.open(folder, 3, default=7.0, writable=True)
    truth = dict(zip(keys, torch.tensor(table.vectors), strict=True))
    cache = EmbeddingCache(
        table,
        data.draw(st.integers(0, 12)),
        dram_rows=data.draw(st.integers(0, 20)),
        promote=data.draw(st.booleans()),
        mode=data.draw(st.sampled_from(["dynamic", "dynamic", "static", "uvm"])),
        device=device,
    )
    steps = st.tuples(
        st.sampled_from("llllaur"),
        st.lists(st.sampled_from(keys), max_size=30),
        st.lists(ANY_KEY, max_size=1),
    )
    for number, (action, batch, strangers) in enumerate(data.draw(st.lists(steps, min_size=3, max_size=12))):
        values = torch.arange(len(batch) * 3.0).reshape(-1, 3) + number
        if action == "l":
            batch = strangers + batch
            expected = [truth.get(key, torch.full([3], 7.0)).tolist() for key in batch]
            np.testing.assert_allclose(cache.lookup(batch).cpu().tolist(), expected, atol=1e-3)
        elif action == "a":
            cache.add(batch, values, -0.5)
            for key, value in zip(batch, values, strict=True):
                truth[key] = truth[key] - 0.5 * value
        elif action == "u":
            cache.update(batch, values)
            truth |= zip(batch, values, strict=True)
        else:
            cache.refresh(0.3)
    cache.close()
    on_disk = np.fromfile(folder / "emb_vector", np.float32).reshape(-1, 3)
    np.testing.assert_allclose(on_disk, torch.stack(list(truth.values())), atol=1e-3)


@pytest.mark.parametrize(
    "keys",
    [
        np.arange(50_000) << 40,
        np.arange(50_000) * -832040,
        np.random.default_rng(0).integers(-(2**63), 2**63, 50_000),
    ],
    ids=["high bits", "strided", "random"],
)
def test_the_sparse_index_finds_each_key_and_no_other(keys):
    index = SparseIndex(keys)
    rows, known = index.find(keys)
    assert known is None and (rows == np.arange(len(keys))).all()
    assert not index.find(keys + 1)[1].any()


def test_the_last_row_of_a_repeated_key_wins():
    cache = EmbeddingCache(numbered(3, keys=np.array([9, 5, 9])), device="cpu")
    assert cache.lookup([9, 5]).tolist() == [[4, 5], [2, 3]]


@given(st.lists(st.lists(st.integers(0, 30), max_size=8).map(np.array), max_size=30), st.integers(8, 20))
def test_a_tiny_cache_is_an_exact_lru(batches, capacity):
    cache = EmbeddingCache(numbered(31), capacity, device="cpu")
    expected = [hits / lookups if lookups else 1 for hits, lookups in lru_counts(batches, capacity)]
    assert [cache.query(batch.astype(np.int64)).hit_rate for batch in batches] == expected


@pytest.mark.parametrize("share", [0.01, 0.05])
@pytest.mark.parametrize("sparse", [False, True])
def test_small_caches_track_an_exact_lru(share, sparse):
    random, rows = np.random.default_rng(1), 200_000
    keys = np.arange(rows) * (-7919 if sparse else 1)
    batches = [keys[PowerLaw(rows).draw(random, 2000)] for _ in range(200)]
    cache = EmbeddingCache(numbered(rows, keys=keys), int(rows * share), device="cpu")
    for batch in batches:
        cache.lookup(batch)
    l1 = cache.stats()["l1"]
    assert l1["hits"] / sum(l1.values()) == pytest.approx(lru_hit_rate(batches, int(rows * share)), abs=0.002)


def test_each_tier_counts_what_reaches_it(tmp_path, meters):
    write_table(tmp_path, np.arange(100), 4, seed=0)
    cache = EmbeddingCache(Table.open(tmp_path, 4, name="users"), 2, dram_rows=10, device="cpu")
    for batch in ([1, 1, 2], [3, 4], [1, 4, 500, 500]):
        cache.lookup(batch)
    assert cache.stats() == {
        "l1": {"hits": 1, "misses": 6},
        "dram": {"hits": 1, "misses": 5},
        "ssd": {"hits": 4, "misses": 1},
    }
    report = meters.reports()["users"]
    assert report.tiers == {"l1": (1, 6), "dram": (1, 5), "ssd": (4, 1)}
    assert (report.default_rows, report.row_bytes, report.capacity_rows, report.stages["lookup"][0]) == (
        2,
        16,
        2,
        3,
    )


@pytest.mark.parametrize("device", DEVICES)
def test_above_the_threshold_misses_get_default_rows_and_are_inserted_later(device):
    cache = EmbeddingCache(numbered(10, default=-1), 8, hit_rate_threshold=0.75, device=device)
    assert cache.lookup([0, 1, 2])[:, 0].tolist() == [0, 2, 4]
    assert cache.lookup([0, 1, 2, 3, 3])[:, 0].tolist() == [0, 2, 4, -1, -1]
    cache.flush()
    assert cache.lookup([3]).tolist() == [[6, 7]]
    assert cache.default_rows == 2


def test_a_background_insert_never_undoes_an_update(monkeypatch):
    cache = EmbeddingCache(numbered(10), 8, hit_rate_threshold=0, device="cpu")
    has_read, may_go, read = threading.Event(), threading.Event(), cache._l1.below.read
    monkeypatch.setattr(
        cache._l1.below, "read", lambda *given: (read(*given), has_read.set(), may_go.wait(60))[0]
    )
    cache.lookup([3])
    has_read.wait(60)
    cache.update([3], torch.tensor([[50.0, 51.0]]))
    may_go.set()
    cache.flush()
    cache.lookup([3])
    cache.flush()
    assert cache.lookup([3]).tolist() == [[50, 51]]


def test_refresh_picks_up_a_changed_table_and_keeps_own_changes():
    table = numbered(10)
    cache = EmbeddingCache(table, 5, device="cpu")
    cache.lookup([1, 2])
    cache.update([2], torch.tensor([[70.0, 70.0]]))
    table.vectors[:] = 9
    assert cache.lookup([1]).tolist() == [[2, 3]]
    cache.refresh()
    assert cache.lookup([1, 2]).tolist() == [[9, 9], [70, 70]]


def test_rows_that_are_not_in_the_page_cache(tmp_path):
    write_table(tmp_path, np.arange(3000), 300, seed=0)  # rows straddle pages
    truth = np.fromfile(tmp_path / "emb_vector", np.float32).reshape(3000, 300)
    with (tmp_path / "emb_vector").open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    cache = EmbeddingCache(Table.open(tmp_path, 300), 10, device="cpu")
    for keys in ([500], [0, 3, 1000], [2999, 2000]):
        assert (cache.lookup(keys).numpy() == truth[keys]).all()


def test_threads_share_a_cache():
    table = numbered(2000)
    cache = EmbeddingCache(table, 100, device="cpu")
    batches = np.random.default_rng(0).integers(0, 2000, (300, 80))
    with ThreadPoolExecutor(4) as threads:
        assert (torch.stack(list(threads.map(cache.lookup, batches))).numpy() == table.vectors[batches]).all()


def test_keys_of_any_shape_and_integer_type_and_in_inference_mode():
    with torch.inference_mode():
        cache = EmbeddingCache(numbered(10), 3, device="cpu")
        assert cache.lookup(torch.tensor([[1, 2], [3, 4]], dtype=torch.int32).T).shape == (2, 2, 2)
    out = torch.empty(1, 2, 2)
    cache.lookup(np.array([[5, 2**64 - 1]], np.uint64), out)
    assert out.tolist() == [[[10, 11], [0, 0]]]
    assert cache.lookup(4).tolist() == [8, 9]
    strided = torch.empty(2, 2, 2).transpose(0, 1)
    cache.lookup([[1, 2], [3, 4]], strided)
    assert strided[..., 0].tolist() == [[2, 4], [6, 8]]


def test_lists_may_hold_signed_and_unsigned_keys_and_plain_rows():
    cache = EmbeddingCache(numbered(3, keys=[2**63 + 5, 3, -1]), np.int64(1), device="cpu")
    cache.add([3], [[10, 10]])
    assert cache.lookup([3, 2**63 + 5, 2**64 - 1]).tolist() == [[12, 13], [0, 1], [4, 5]]


def test_misuse_is_named(tmp_path):
    write_table(tmp_path, np.arange(4), 2, seed=0)
    cache = EmbeddingCache(numbered(4), device="cpu")
    for action, cause in [
        (lambda: cache.lookup([1.5]), "integers"),
        (lambda: cache.lookup([2**64]), "integers"),
        (lambda: cache.lookup([1, 2], torch.empty(3, 2)), "`out` must"),
        (lambda: cache.lookup([1], torch.empty(1, 2, device="meta")), "on cpu, not .* on meta"),
        (lambda: cache.lookup([1], torch.empty(1, 2).half()), "must be float32"),
        (lambda: EmbeddingCache(numbered(4), 0.2), "whole numbers"),
        (lambda: cache.add([9], torch.ones(1, 2)), "key 9 is not in table"),
        (lambda: cache.add([0, 1, 2], torch.ones(2, 3)), r"not shape \(2, 3\)"),
        (lambda: cache.update([0, 1], torch.ones(4)), "rows of 2 values"),
        (lambda: cache.add([[0, 1, 2]] * 2, torch.ones(3, 2, 2)), "rows of 2 values"),
        (lambda: cache.add([1], torch.ones(1, 3)), "rows of 2 values"),
        (lambda: EmbeddingCache(Table.open(tmp_path, 2)).update([1], torch.ones(1, 2)), "writable=True"),
        (lambda: Table.open(tmp_path, 4), "set embedding_vecsize_per_table to 2"),
        (lambda: Table("t", np.ones((2, 2))), "float32"),
        (lambda: EmbeddingCache(numbered(4), device="tpu"), "not a device"),
    ]:
        with pytest.raises(BadInput, match=cause):
            action()


@settings(max_examples=150)
@given(
    st.lists(st.lists(st.integers(0, 39), max_size=40), max_size=8),
    st.integers(0, 40),
    st.sampled_from(["dynamic", "uvm"]),
)
def test_streamed_batches_have_the_rows_and_counts_of_plain_ones(batches, capacity, mode):
    with mock.patch.object(tiers, "PIECE_BYTES", 16):
        streamed = EmbeddingCache(numbered(40), capacity, mode=mode, device="cpu")
    plain, truth = EmbeddingCache(numbered(40), capacity, mode=mode, device="cpu"), numbered(40).vectors
    for batch in batches:
        for cache in (streamed, plain):
            assert cache.lookup(batch).tolist() == truth[batch].tolist()
            cache.add(batch[::2], torch.ones(len(batch[::2]), 2))
        np.add.at(truth, batch[::2], 1)
    assert streamed.stats() == plain.stats()


def test_a_batch_larger_than_the_cache_leaves_its_last_rows_there():
    cache = EmbeddingCache(numbered(10), 2, device="cpu")
    cache.lookup([1, 2, 3, 4, 1])
    assert cache.query(np.array([4, 1])).hit_rate == 1


def test_a_float16_row_is_rounded_once_after_its_deltas_are_summed(tmp_path):
    np.arange(2).tofile(tmp_path / "key")
    np.ones((2, 2), np.float16).tofile(tmp_path / "emb_vector")
    with EmbeddingCache(Table.open(tmp_path, 2, dtype=np.float16, writable=True), 2, device="cpu") as cache:
        assert cache.lookup([1]).dtype == torch.float16
        cache.add([1] * 4096, torch.full((4096, 2), 2.0**-12))  # each alone would round away
    assert np.fromfile(tmp_path / "emb_vector", np.float16).tolist() == [1, 1, 2, 2]


def test_stage_times_on_a_gpu_are_read_once_it_has_passed_them(monkeypatch, meters):
    stream = []  # of a made-up GPU, on which 2 ms lie between events

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self, on):
            self.ms, self.passed = 2 * len(on), False
            on.append(self)

        def query(self):
            return self.passed

        def synchronize(self):
            for event in stream:
                event.passed = True

        def elapsed_time(self, end):
            assert self.passed and end.passed
            return end.ms - self.ms

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: stream)
    clock = clocks.clock_for(meters.table("t"), torch.device("cuda", 0))
    lookup = clock.mark()
    clock.stop("miss", clock.mark())
    clock.stop("lookup", lookup)
    assert not meters.reports()
    stream[-1].synchronize()
    clock.stop("lookup", clock.mark())
    assert meters.reports()["t"].stages == {"miss": (1, 2000), "lookup": (1, 6000)}
    clock.settle()
    assert meters.reports()["t"].stages == {"lookup": (1, 2000)}


@pytest.mark.gpu
def test_a_lookups_time_takes_in_the_gpus_work(meters):
    cache = EmbeddingCache(Table("t", np.ones((1000, 65536), np.float32)), mode="static", device="cuda")
    cache.lookup(np.zeros(8000, np.int64))
    cache.flush()
    assert meters.reports()["t"].stages["lookup"][1] > 200  # µs: no GPU writes 2 GB in less
