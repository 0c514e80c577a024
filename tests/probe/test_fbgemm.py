"""Against the real FBGEMM. Its CPU build has no cache, so the counters are set and its own methods report them."""

import copy
import inspect
import pickle
import re
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.support.batches import batch, send
from tests.support.caches import lru_hit_rate, row
from warpwatch.cli.render.caches import print_caches
from warpwatch.core.answers.caches import Caches
from warpwatch.core.figures.cache_curve import build_curve
from warpwatch.workloads.cache.keys import PowerLaw

pytest.importorskip("fbgemm_gpu")
from fbgemm_gpu import split_table_batched_embeddings_ops_training as split
from fbgemm_gpu.tbe.ssd import training as ssd

from warpwatch.probe import cache_scalars, fbgemm, fbgemm_curves


@pytest.fixture(autouse=True)
def no_reporters(meters, monkeypatch):
    monkeypatch.setattr(fbgemm, "_meters", {})


def split_tbe(names, location=split.EmbeddingLocation.HOST, device=split.ComputeDevice.CPU, **options):
    specs = [(50_000, 16, location, device)] * len(names or "x")
    return split.SplitTableBatchedEmbeddingBagsCodegen(specs, table_names=names, **options)


def ssd_tbe(number, backend, config, names=()):
    self = ssd.SSDTableBatchedEmbeddingBags.__new__(ssd.SSDTableBatchedEmbeddingBags)
    torch.nn.Module.__init__(self)
    self.table_names = list(names)
    self.stats_reporter = config.create_reporter()
    for attribute, name in re.findall(r'self\.(\w+stats_name): str = \(\s*f"(.*?)"', inspect.getsource(ssd)):
        setattr(self, attribute, name.format(tbe_unique_id=number))
        self.stats_reporter.register_stats(getattr(self, attribute))
    self.step = self.last_reported_step = 0
    self.last_reported_ssd_stats, self.cache_row_dim, self.lxu_cache_weights = [], 128, torch.zeros(1).half()
    self.backend_type, self.kv_zch_params, self.lazy_init_thread = backend, None, None
    return self


def report(tbe, step, l1, dram=(0, 0)):
    perf = [1500.0] * 36 + list(dram)
    tbe.step, tbe.ssd_cache_stats = step, torch.tensor([step, 10**6, *l1, 0, 0])
    tbe._ssd_db = SimpleNamespace(
        get_dram_kv_perf=lambda *_: perf,
        get_l2cache_perf=lambda *_: [2.5, 10.0, *[40.0] * 13],
        get_rocksdb_io_duration=lambda *_: [900.0] * 5,
        get_mem_usage=lambda: [1] * 4,
    )
    tbe._report_kv_backend_stats()


def test_a_real_tbe_trains_alike_with_the_reporter_and_the_hook(meters):
    def outputs(tbe):
        tbe.split_embedding_weights()[0].fill_(1)
        for _ in range(3):
            output = tbe(torch.tensor([1, 2, 2]), torch.tensor([0, 1, 3]))
            output.sum().backward()
        return output

    tbe = split_tbe(["user"], **fbgemm.fused_params(interval=1))
    fbgemm_curves.watch(tbe)
    assert outputs(tbe).equal(outputs(split_tbe(["user"])))
    assert outputs(copy.deepcopy(tbe)).shape == (2, 16)
    assert pickle.loads(pickle.dumps(tbe.stats_reporter)).should_report(7)
    fbgemm_curves.settle()
    assert meters.reports()["user"].tiers == {}  # it has no cache, so no rate is made up


@pytest.mark.parametrize(
    ("names", "name", "tables"),
    [(["user"], "user", ["user"]), (["user", "item"], "item+user", ["item", "user"])],
)
def test_a_split_tbes_bytes_a_step_become_counts(meters, names, name, tables):
    tbe = split_tbe(names, **fbgemm.fused_params(interval=2))
    tbe.max_D_cache = 16
    for tbe.step, counters in [
        (2, [2, 4000, 1444, 230, 3, 5]),
        (3, [3] * 6),
        (6, [6, 9000, 3001, 333, 3, 5]),
    ]:
        tbe.uvm_cache_stats = torch.tensor(counters)
        tbe._report_uvm_cache_stats()
    tbe._report_duration(6, 1.5, "total_prefetch_duration")
    sent = meters.reports()[name]
    assert (sent.tiers, sent.tables, sent.stages) == (
        {"l1": (3001 - 333, 333)},
        tables,
        {"prefetch": (2, 3000)},
    )


def test_table_names_are_read_from_events_too(meters):
    reporter = fbgemm.ReporterConfig().create_reporter()
    reporter.report_duration(
        0, "bwd_wait_for_prefetch", 1.0, "<2 tables>: ['a, b', \"c'\"]", enable_tb_metrics=True
    )
    assert meters.reports()["a, b+c'"].tables == ["a, b", "c'"]


def test_dram_tbes_keep_apart_and_lose_no_small_count(meters):
    config = fbgemm.ReporterConfig(interval=100)
    report(ssd_tbe(0, ssd.BackendType.DRAM, config, ["user"]), 100, l1=(50_050, 90), dram=(80, 10))
    report(ssd_tbe(1, ssd.BackendType.DRAM, config), 100, l1=(1000, 500), dram=(100, 400))
    sent = meters.reports()
    assert (sent["user"].tiers, sent["user"].tbe_id) == ({"l1": (49_960, 90), "dram": (80, 10)}, 0)
    assert (sent["tbe_id1"].tiers, sent["tbe_id1"].tables) == ({"l1": (500, 500), "dram": (100, 400)}, [])
    assert sent["user"].stages["dram_read"] == (100, 150_000)


def test_an_ssd_tbes_means_a_step_become_counts(meters):
    report(ssd_tbe(1024, ssd.BackendType.SSD, fbgemm.ReporterConfig(interval=10)), 10, l1=(1000, 100))
    sent = meters.reports()["tbe_id1024"]
    assert (sent.tiers, sent.stages["ssd_read"]) == ({"l1": (900, 100), "l2": (75, 25)}, (10, 9000))


def test_no_event_raises(meters):
    reporter = fbgemm.ReporterConfig(interval=1).create_reporter()
    for value in (None, float("nan"), -1, "x", 0):
        for stat in ("num_calls", "num_unique_indices", "num_unique_misses"):
            reporter.report_data_amount(
                1, f"tbe.prefetch.cache_stats_by_data_size.{stat}", value, new_option=1
            )
        reporter.report_data_amount(1, value, 1)
        reporter.report_duration(1, "total_prefetch_duration", 1.0, time_unit=value)
    assert meters.reports() == {} and fbgemm.ReporterConfig(interval=0).create_reporter() is None


def test_the_six_scalars_come_from_summed_counts(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    config = fbgemm.ReporterConfig(interval=10, tensorboard=str(tmp_path))
    small, large = (ssd_tbe(number, ssd.BackendType.DRAM, config) for number in (0, 7))
    for step in (10, 20):
        report(large, step, l1=(90 * step, 9 * step), dram=(60, 30))
        report(small, step, l1=(10 * step, step * step // 10), dram=(0, 10))
    fbgemm._scalars(str(tmp_path)).close()
    events = EventAccumulator(str(tmp_path)).Reload()
    scalars = {
        tag: [(e.step, round(e.value, 1)) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }
    assert {tag: values for tag, values in scalars.items() if "tbe_id0" not in tag} == {
        "dram_kv.tbe_id7.hit_rate_pct": [(10, 66.7), (20, 66.7)],
        "dram_kv.perf.get.tbe_id7.dram_read_hit_count": [(10, 60), (20, 60)],
        "dram_kv.perf.get.tbe_id7.dram_read_miss_count": [(10, 30), (20, 30)],
        "ssd_tbe.prefetch.tbe_id7.l1_hit_rate_pct": [(10, 90), (20, 90)],
        "dram_kv.hit_rate_pct": [(10, 60), (20, 60)],
        "ssd_tbe.prefetch.l1_hit_rate_pct": [(10, 90), (20, 88)],
    }


def test_a_folder_that_cannot_be_written_costs_only_a_warning(meters, tmp_path, caplog):
    (tmp_path / "file").touch()
    scalars = cache_scalars.Scalars(tmp_path / "file")
    meters.table("t").count("l1", 1, 1)
    scalars.begin(1)
    scalars.close()
    assert "no cache scalars" in caplog.text


def test_the_hook_gives_each_table_its_own_curve(meters):
    tbe = split_tbe(["user", "item"], feature_table_map=[0, 1, 1])
    hidden = torch.nn.Module()
    hidden._lookups = [torch.nn.Sequential(tbe)]  # as TorchRec holds them
    assert fbgemm_curves.watch(hidden) == fbgemm_curves.watch(tbe) == ["user", "item"]
    random = np.random.default_rng(0)
    users, items = (
        [PowerLaw(50_000).draw(random, 200) for _ in range(60)],
        list(random.integers(0, 3000, (60, 400))),
    )
    for user, item in zip(users, items, strict=True):
        tbe(indices=torch.from_numpy(np.concatenate([user, item])), offsets=torch.arange(0, 601, 2))
    fbgemm_curves.settle()
    sent = meters.reports()
    for name, batches in (("user", users), ("item", items)):
        point = next(
            p for p in build_curve([sent[name].curve], 0.95, sent[name].row_bytes).points if p.rows == 1024
        )
        assert (point.hit_rate, point.bytes) == (pytest.approx(lru_hit_rate(batches, 1024), abs=0.01), 65536)


def test_the_hook_reads_an_inference_tbe_too(meters):
    from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference

    spec = ("user", 1000, 16, inference.SparseType.INT8, split.EmbeddingLocation.HOST)
    tbe = inference.IntNBitTableBatchedEmbeddingBagsCodegen([spec], device="cpu")
    tbe.fill_random_weights()
    assert fbgemm_curves.watch(tbe) == ["user"]
    tbe(torch.tensor([1, 2, 2]).int(), torch.tensor([0, 3]).int())
    fbgemm_curves.settle()
    sent = meters.reports()["user"]
    assert (sent.curve.lookups, sent.row_bytes) == (2, None)


@pytest.mark.gpu
def test_a_uvm_cached_tbe_reports_its_exact_counts(meters):
    if not hasattr(torch.ops.fbgemm, "lru_cache_populate"):
        pytest.skip("needs the CUDA build of FBGEMM")
    placement = split.EmbeddingLocation.MANAGED_CACHING, split.ComputeDevice.CUDA
    tbe = split_tbe(["user"], *placement, **fbgemm.fused_params(interval=5))
    fbgemm_curves.watch(tbe)
    for _ in range(10):
        tbe(torch.randint(50_000, [512], device="cuda"), torch.arange(513, device="cuda")).sum().backward()
    _, _, unique, misses, *_ = tbe.get_uvm_cache_stats().tolist()
    fbgemm_curves.settle()
    sent = meters.reports()["user"]
    assert (sent.tiers["l1"], sent.curve.lookups) == ((unique - misses, misses), unique)


def test_tables_without_a_cache_say_so_and_have_their_watched_lookups(meters, server, capsys):
    tbe = split_tbe(["user", "item"], **fbgemm.fused_params(interval=2))

    def run_and_show():
        for _ in range(5):
            tbe(indices=torch.tensor([1, 1, 2, 3, 4, 5]), offsets=torch.tensor([0, 3, 6]))
        fbgemm_curves.settle()
        send(server, batch(caches=[row(int(time.time()) // 60 * 60, *meters.reports().values())]))
        return server.get("/caches", Caches, {"workflow": "ads"})

    answer = run_and_show()
    assert [(each.name, each.has_cache, each.lookups) for each in answer.rows] == [
        ("item", False, None),
        ("user", False, None),
    ]
    fbgemm_curves.watch(tbe)
    answer = run_and_show()
    assert [(each.lookups, each.l1_hit_rate, each.stages) for each in answer.rows] == [
        (15, None, []),
        (10, None, []),
    ]
    assert (answer.aggregate.lookups, answer.aggregate.overall_hit_rate) == (25, None)
    print_caches(answer, 0)
    assert "no cache, and so no hit rates: item, user" in capsys.readouterr().out
