import copy
import json
import signal

import numpy as np
import pytest
import torch

from tests.support.waiting import wait_for
from warpwatch.analysis.trace import analyze
from warpwatch.core.errors import BadInput
from warpwatch.core.process.home import running_server
from warpwatch.core.settings import load_settings
from warpwatch.workloads.dlrm.faults import FAULTS, prepare
from warpwatch.workloads.dlrm.train import EMBEDDING_RATE, LEARNING_RATE, Recipe, Trainer, train

pytestmark = pytest.mark.usefixtures("meters")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


@pytest.mark.parametrize("device", DEVICES)
def test_loss_and_written_rows_equal_those_of_an_uncached_model(tmp_path, device):
    trainer = Trainer(Recipe(steps=40, batch_size=256, max_rows=3000, folder=tmp_path, device=device))
    model = copy.deepcopy(trainer.model)
    tables = [torch.tensor(cache.table.vectors, device=device) for cache in trainer.caches]
    tables = [torch.nn.Embedding.from_pretrained(table, freeze=False) for table in tables]
    groups = [
        {"params": model.parameters()},
        {"params": [table.weight for table in tables], "lr": EMBEDDING_RATE},
    ]
    optimizer = torch.optim.SGD(groups, LEARNING_RATE)
    for step in range(40):
        labels, counts, keys = trainer.clicks.read(step)
        rows = torch.stack(
            [table(torch.tensor(own, device=device)) for table, own in zip(tables, keys, strict=True)]
        )
        logits = model(prepare(counts, trainer.device), rows)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert trainer.step().item() == pytest.approx(loss.item(), abs=1e-5)
    trainer.close()
    assert trainer.caches[2].stats()["dram"]["hits"], "no row was evicted and read again"
    for number, table in enumerate(tables, 1):
        on_disk = np.fromfile(tmp_path / f"C{number}/emb_vector", np.float32)
        np.testing.assert_allclose(on_disk, table.weight.detach().cpu().flatten(), atol=1e-5)


def test_no_anti_pattern_changes_the_loss():
    def loss(fault):
        return train(Recipe(steps=6, batch_size=32, max_rows=100, anti_pattern=fault, device="cpu")).last_loss

    assert [loss(fault) for fault in FAULTS] == [pytest.approx(loss(None), abs=1e-5)] * 5


def test_it_learns_and_reports_each_table(meters):
    result = train(Recipe(steps=150, max_rows=2000, device="cpu"))
    assert result.steps == 150 and result.last_loss < result.first_loss - 0.01
    reports = meters.reports()
    assert len(reports) == 26 and reports["C3"].curve.lookups == sum(result.tables["C3"]["l1"].values())


def test_a_short_runs_first_and_last_losses_are_of_different_steps():
    losses = []
    result = train(
        Recipe(steps=2, max_rows=100, device="cpu"), on_step=lambda _, loss: losses.append(loss.item())
    )
    assert [result.first_loss, result.last_loss] == losses


def test_a_time_limit_and_a_rate_bound_the_steps():
    assert 1 <= train(Recipe(steps=None, seconds=0.5, steps_per_s=10, max_rows=100, device="cpu")).steps <= 5
    assert train(Recipe(steps=3, seconds=0, max_rows=100, device="cpu")).steps == 0


@pytest.mark.parametrize("limit", [{"steps": 1}, {"steps": 9, "seconds": 0.5}])
def test_a_low_rate_does_not_outlast_the_limit(limit):
    assert train(Recipe(**limit, steps_per_s=0.01, max_rows=100, device="cpu")).seconds < 90


def test_bad_input_is_named_and_overwrites_nothing(tmp_path):
    (tmp_path / "mine").touch()
    with pytest.raises(BadInput, match="not an empty folder"):
        train(Recipe(folder=tmp_path))
    with pytest.raises(BadInput, match="use one of tiny_memcpys"):
        train(Recipe(anti_pattern="slow"))


def test_the_command_reports_through_a_host_without_gpus_and_ends_cleanly(start, warpwatch, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    start("up", "--port", 0, "--flush", "1s").wait_for_line("Serving on")
    wait_for(load_settings().socket_path.exists)
    flags = ("--steps", 0, "--rate", 10, "--max_rows", 2000, "--json", "--tensorboard", tmp_path / "scalars")
    job = start(
        "cache", "train", *flags, "--device", "cpu", env={"WARPWATCH_WORKFLOW": "clicks", "RANK": "3"}
    )
    client = wait_for(lambda: running_server(load_settings()))
    wait_for(lambda: client.get("/caches", dict)["total"], step=0.5)
    job.send_signal(signal.SIGINT)
    assert job.wait(60) == 0, job.log
    counted = json.loads(job.log[job.log.index("{") :])["tables"]

    def stored():
        rows = client.get("/caches", dict, {"workflow": "clicks", "rank": 3})["rows"]
        return {row["name"]: row["tiers"]["l1"] for row in rows}

    wait_for(lambda: stored() == {name: tiers["l1"] for name, tiers in counted.items()}, step=0.5)
    assert "first sightings" in warpwatch("cache", "stats", "clicks").stdout
    scalars = EventAccumulator(str(tmp_path / "scalars/rank3")).Reload().Tags()["scalars"]
    assert set(scalars) == set(client.get("/caches", dict)["metrics"])


@pytest.mark.gpu
@pytest.mark.parametrize("fault", FAULTS)
def test_each_anti_pattern_is_diagnosed_as_itself(tmp_path, fault):
    trainer = Trainer(Recipe(steps=30, anti_pattern=fault, device="cuda"))
    for _ in range(20):
        trainer.tuned_step()
    torch.cuda.synchronize()
    with torch.profiler.profile() as profiler:
        for _ in range(4):
            trainer.step()
        torch.cuda.synchronize()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    assert analyze(tmp_path / "trace.json").verdict == fault
