"""The cache and the DLRM keep host and device tensors apart, which a run on the CPU cannot show."""

import numpy as np
import pytest
import torch

from tests.support.second_device import DEVICE, SecondDevice
from warpwatch.workloads.cache import embedding
from warpwatch.workloads.cache.table import Table, write_table
from warpwatch.workloads.dlrm import train
from warpwatch.workloads.dlrm.faults import FAULTS, prepare
from warpwatch.workloads.dlrm.model import Dlrm


@pytest.fixture(autouse=True)
def second_device(monkeypatch, meters):
    for module in (embedding, train):
        monkeypatch.setattr(module, "pick_device", lambda name: train.CPU if str(name) == "cpu" else DEVICE)
    with SecondDevice():
        yield


def test_the_stand_in_refuses_what_a_gpu_would():
    rows = torch.ones(2, 2).to(DEVICE)
    with pytest.raises(RuntimeError, match="two devices"):
        rows.index_select(0, torch.tensor([0]))
    with pytest.raises((RuntimeError, TypeError)):
        rows.numpy()


@pytest.mark.parametrize("mode", ["dynamic", "static", "uvm"])
def test_every_path_of_the_cache(tmp_path, mode):
    write_table(tmp_path, np.arange(40), 3, seed=0)
    table, random = Table.open(tmp_path, 3, writable=True), np.random.default_rng(0)
    truth = np.vstack([table.vectors, np.zeros((1, 3), np.float32)])  # key 40 is absent
    with embedding.EmbeddingCache(table, 8, dram_rows=16, mode=mode, curve=True) as cache:
        for count in (3, 30, 0, 5, 30, 4):
            keys = random.integers(0, 40, count)
            found = cache.lookup(torch.from_numpy(keys).to(DEVICE), torch.empty(count, 3, device=DEVICE))
            np.testing.assert_allclose(found.cpu(), truth[keys], atol=1e-5)
            cache.update(keys[:2], found[:2] * 2)
            truth[keys[:2]] *= 2
            cache.add(keys, torch.ones(count, 3))
            np.add.at(truth, keys, 1)
            cache.refresh(0.5)
        np.testing.assert_allclose(cache.lookup(range(41)).cpu(), truth, atol=1e-5)
    np.testing.assert_allclose(table.vectors, truth[:40], atol=1e-5)


@pytest.mark.parametrize("fault", FAULTS)
def test_each_anti_pattern(fault):
    counts = torch.arange(8 * 13.0).reshape(8, 13)
    dense = FAULTS[fault](counts, DEVICE)
    assert dense.device == DEVICE
    np.testing.assert_allclose(dense.cpu(), prepare(counts, torch.device("cpu")), atol=1e-5)


def test_training_gives_the_cpus_losses(monkeypatch):
    monkeypatch.setattr(train, "Dlrm", lambda _: Dlrm(8))

    def losses(device):
        trainer = train.Trainer(train.Recipe(steps=2, batch_size=16, max_rows=1500, device=device))
        found = [trainer.step().cpu().item() for _ in range(2)]
        trainer.close()
        return found

    assert losses("other") == pytest.approx(losses("cpu"), abs=1e-5)
