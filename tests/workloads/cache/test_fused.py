from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.caches import lru_counts
from warpwatch.core.errors import BadInput
from warpwatch.workloads.cache import tiers
from warpwatch.workloads.cache.fused import FusedCache
from warpwatch.workloads.cache.table import Table, write_table

pytestmark = pytest.mark.usefixtures("meters")
KEYS = st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=9, unique=True) | st.integers(
    1, 9
).map(lambda rows: list(range(rows)))


def tables(*sizes, dtype=np.float32):
    return [
        Table(f"t{n}", np.arange(2 * rows, dtype=dtype).reshape(rows, 2) + 100 * n)
        for n, rows in enumerate(sizes)
    ]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@settings(max_examples=100)
@given(data=st.data())
def test_lookups_and_gradients_equal_those_of_embedding_bags(tmp_path_factory, device, data):
    own_keys, parts = data.draw(st.lists(KEYS, min_size=1, max_size=3)), []
    for number, keys in enumerate(own_keys):
        write_table(folder := tmp_path_factory.mktemp("table"), np.array(keys), 3, seed=number)
        table = Table.open(folder, 3, writable=True)
        parts.append(table if data.draw(st.booleans()) else Table("t", table.vectors.copy(), np.array(keys)))
    weights = [torch.tensor(table.vectors, requires_grad=True) for table in parts]
    with mock.patch.object(tiers, "PIECE_BYTES", data.draw(st.sampled_from([24, 2**18]))):
        cache = FusedCache(
            parts, data.draw(st.integers(0, 12)), dram_rows=data.draw(st.integers(0, 6)), device=device
        )
    for pooling in data.draw(st.lists(st.sampled_from(["sum", "mean"]), min_size=2, max_size=5)):
        bags = [
            [data.draw(st.lists(st.integers(0, len(keys) - 1), max_size=4)) for _ in range(2)]
            for keys in own_keys
        ]
        flat = [keys[row] for keys, own in zip(own_keys, bags, strict=True) for bag in own for row in bag]
        batch = {"offsets": np.cumsum([0, *(len(bag) for own in bags for bag in own)]), "pooling": pooling}
        expected = torch.stack(
            [
                torch.nn.functional.embedding_bag(
                    torch.tensor(a + b).long(), weight, torch.tensor([0, len(a)]), mode=pooling
                )
                for weight, (a, b) in zip(weights, bags, strict=True)
            ]
        )
        torch.testing.assert_close(cache.lookup(flat, **batch).cpu(), expected.detach())
        gradient = torch.arange(expected.numel()).view(expected.shape) / 8
        cache.add(flat, gradient, -0.5, **batch)
        for weight, own in zip(weights, torch.autograd.grad(expected, weights, gradient), strict=True):
            weight.data -= 0.5 * own
    cache.close()
    for table, weight in zip(parts, weights, strict=True):
        np.testing.assert_allclose(table.vectors, weight.detach(), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_keys_by_table_with_and_without_bags(dtype):
    cache = FusedCache(tables(3, 4, dtype=dtype), 4, device="cpu")
    keys = torch.tensor([[0, 2], [0, 3]])
    out = torch.empty_like(rows := cache.lookup(keys))
    assert cache.lookup(list(keys), out) is out and rows.numpy().dtype == dtype
    assert out.tolist() == rows.tolist() == [[[0, 1], [4, 5]], [[100, 101], [106, 107]]]
    assert cache.lookup(keys[:, None], pooling="mean").tolist() == [[[2, 3]], [[103, 104]]]
    cache.update([[1], [1]], [[[7, 7]], [[8, 8]]])
    assert cache.lookup([1, 1, 0], offsets=[0, 1, 3]).tolist() == [[7, 7], [8, 8], [100, 101]]
    assert cache.lookup([[], []]).shape == (2, 0, 2)


@pytest.mark.parametrize("keys", [None, [1, 0]])
def test_a_key_that_its_table_lacks_gets_that_tables_default(keys):
    cache = FusedCache(
        [
            Table("a", np.ones((2, 2), np.float32), keys, -1),
            Table("b", np.ones((4, 2), np.float32), None, -2),
        ],
        device="cpu",
    )
    assert cache.lookup([[3, 3, 1], [-1, 3, 4]])[..., 0].tolist() == [[-1, -1, 1], [-2, 1, -2]]
    assert cache.stats()["dram"] == {"hits": 2, "misses": 3}


def test_the_tables_share_one_lru_and_one_meter(meters):
    cache, batches = (
        FusedCache(tables(20, 20), 16, device="cpu"),
        np.random.default_rng(0).integers(0, 20, (50, 2, 5)),
    )
    for batch in batches:
        cache.lookup(batch)
    hits, lookups = map(
        sum, zip(*lru_counts((batches + np.array([[0], [20]])).reshape(50, -1), 16), strict=True)
    )
    report = meters.reports()["t0+t1"]
    assert (report.tiers["l1"], report.tables) == ((hits, lookups - hits), ["t0", "t1"])


def test_misuse_is_named():
    cache = FusedCache(two := tables(3, 4), device="cpu")
    for action, cause in [
        (lambda: cache.lookup([[1], [1], [1]]), r"2 tables have shape \(3, 1\)"),
        (lambda: cache.lookup([[1], [1]], pooling="sum"), "keys a bag"),
        (lambda: cache.lookup([np.arange(1), np.arange(2)]), "different numbers of keys"),
        (lambda: cache.lookup([[1], [1, 2]]), "different numbers of keys"),
        (lambda: cache.lookup([1, 2], offsets=[0, 1]), "`offsets` must"),
        (lambda: cache.lookup([1, 2], offsets=[0, 3, 2]), "`offsets` must"),
        (lambda: cache.lookup([[[1]], [[1]]], pooling="max"), "not a pooling"),
        (lambda: cache.add([[1], [4]], torch.ones(2, 1, 2)), "key 4 is not in table t1"),
        (lambda: cache.add([[1], [1]], torch.ones(1, 2, 2)), "rows of 2 values"),
        (lambda: FusedCache([*two, *tables(2, dtype=np.float16)]), "one width and type"),
        (lambda: FusedCache(two * 2), "listed twice"),
    ]:
        with pytest.raises(BadInput, match=cause):
            action()
