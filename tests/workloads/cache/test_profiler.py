import json
import re

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.support.waiting import wait_for
from warpwatch.cli.commands.cache.group import app
from warpwatch.cli.commands.cache.profile import _gpu_sums
from warpwatch.core.errors import BadInput
from warpwatch.core.process.home import running_server
from warpwatch.core.settings import load_settings
from warpwatch.workloads.cache.config import load_config
from warpwatch.workloads.cache.keys import Histogram, HotKey, PowerLaw
from warpwatch.workloads.cache.model import open_model
from warpwatch.workloads.cache.stages import summarise
from warpwatch.workloads.cache.table import write_table

pytestmark = pytest.mark.usefixtures("meters")

EXAMPLE = (
    "--iterations 1000 --num_key 2000 --powerlaw --alpha 1.2 --table_size 630000 --warmup_iterations 100"
)
# From the HPS manual, each with the spread of an exact LRU over many seeds.
PUBLISHED = {
    "min": (0.7193, 0.035),
    "mean": (0.8440, 0.003),
    "median": (0.8547, 0.005),
    "p95": (0.8942, 0.007),
    "p99": (0.9028, 0.010),
    "max": (0.9182, 0.022),
}
BOTH_DATABASES = {
    "volatile_db": {
        "type": "hash_map",
        "num_partitions": 2,
        "overflow_margin": 100,
        "cache_missed_embeddings": True,
    },
    "persistent_db": {"type": "rocks_db", "path": "/unused"},
}


def cache(*words):
    return CliRunner().invoke(app, " ".join(map(str, words)).split(), catch_exceptions=False)


def profile(*words):
    return json.loads(cache("profile --json --device cpu --iterations 20 --table_size 1000", *words).stdout)


def names(result):
    return [stage["name"] for stage in result["stages"]]


@pytest.fixture
def config(tmp_path):
    """`config(top={...}, **model_keys)` rewrites a generated ps.json. A key that is `None` is left out."""
    cache("generate", tmp_path, "--table_size 1000 --tables 2 --width 4")
    generated = (tmp_path / "ps.json").read_text()

    def write(top=None, **keys):
        whole = json.loads(generated)
        whole["models"] = [
            {key: value for key, value in (whole["models"][0] | keys).items() if value is not None}
        ]
        (tmp_path / "ps.json").write_text(json.dumps(whole | (top or {})))
        return tmp_path / "ps.json"

    return write


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_manuals_example_gives_its_hit_rates(device):
    rates = json.loads(cache("profile --json --embedding_cache --device", device, EXAMPLE).stdout)["stages"][
        -1
    ]
    assert rates["iterations"] == 900
    assert {name: rates[name] for name in PUBLISHED} == {
        n: pytest.approx(v, abs=d) for n, (v, d) in PUBLISHED.items()
    }


def test_the_output_is_hps_profilers(warpwatch, config):
    result = warpwatch("cache", "profile", "--config", config(), "--table_size", 1000, "--iterations", 30,
                       "--warmup_iterations", 10, "--embedding_cache")  # fmt: skip
    first, *lines = result.stdout.splitlines()
    assert first == "*** Measurement Results ***"
    assert [line.strip().removeprefix("The Benchmark of: ") for line in lines[::2]] == [
        "Apply for workspace from the memory pool for Embedding Cache Lookup",
        "Copy the input to workspace of Embedding Cache",
        "Deduplicate the input embedding key for Embedding Cache",
        "Lookup the embedding keys from Embedding Cache",
        "Merge output from Embedding Cache",
        "Missing key synchronization insert into Embedding Cache",
        "Native Embedding Cache Query API",
        "decompress/deunique output from Embedding Cache",
        "The hit rate of Embedding Cache",
    ]
    figures = "min = N, mean = N, median = N, 95% = N, 99% = N, max = N"
    latency = rf"Latencies \[20 iterations\] {figures.replace('N', 'Nms')}, throughput = N/s"
    assert all(re.fullmatch(latency.replace("N", r"[\d.e+-]+"), line) for line in lines[1:-1:2])
    assert re.fullmatch(rf"Occupancy \[20 iterations\] {figures}".replace("N", r"[\d.]+"), lines[-1])
    assert "Table table1" in result.stderr


def test_the_lookup_contains_its_stages_and_the_session_contains_the_lookup():
    stages = profile("--embedding_cache --lookup_session --database_backend")["stages"]
    assert [stage["group"] for stage in stages] == [
        "database_backend",
        *["embedding_cache"] * 9,
        "lookup_session",
    ]
    mean = {stage["name"].split()[0]: stage["mean"] for stage in stages}
    inner = sum(mean[word] for word in ("Deduplicate", "Native", "Missing", "Merge", "decompress/deunique"))
    assert stages[0]["mean"] < mean["Missing"] and inner < mean["Lookup"] < mean["End-to-end"] < 60_000


@pytest.mark.parametrize(
    ("keys", "mode", "expected"),
    [
        ({"gpucache": False}, "embedding_cache", "from Database backend(disable the Embedding Cache)"),
        (
            {"use_static_table": True},
            "embedding_cache",
            "Lookup the embedding keys from Static Embedding Cache",
        ),
        (
            {"embedding_cache_type": "UVM"},
            "embedding_cache",
            "Copy the input to workspace of UVM Embedding Cache",
        ),
        ({"hit_rate_threshold": 0}, "embedding_cache", "Fill default embedding vector asynchronously"),
        ({"hit_rate_threshold": 0}, "database_backend", "from default HPS database Backend"),
        ({}, "refresh_embeddingcache", "Refresh/Update exist embedding vector in Embedding cache"),
        ({}, "refresh_embeddingcache --lookup_session", "Dump the exist keys from Embedding Cache"),
        ({"top": BOTH_DATABASES}, "database_backend", "Lookup the missing embedding key from the PDB"),
        ({"top": BOTH_DATABASES}, "database_backend", "Insert the missing embedding key into the VDB"),
    ],
)
def test_each_kind_of_cache_has_its_stages(config, keys, mode, expected):
    result = profile("--config", config(**keys), f"--{mode}")
    assert any(name.endswith(expected) for name in names(result))
    assert all(0 <= stage["max"] < 60_000 for stage in result["stages"])
    assert bool(result["default_rows"]) == ("hit_rate_threshold" in keys)


def test_a_seed_fixes_the_keys_however_many_threads_ask():
    def lookups(*flags):
        return sum(profile("--lookup_session", *flags)["tiers"]["l1"].values())

    assert lookups("--seed 1") == lookups("--seed 1 --concurrency 3") != lookups("--seed 2")
    assert profile("--lookup_session --concurrency 3 --warmup-iterations 5")["stages"][0]["iterations"] == 15


def test_both_dialects_choose_the_same_distribution():
    def tiers(flags):
        return profile("--lookup_session", flags)["tiers"]

    assert tiers("--powerlaw") == tiers("--distribution powerlaw") == tiers("--alpha=1.2") != tiers("")
    assert tiers("") == tiers("--distribution hotkey --hot_key_percentage=0.2 --hot_key_coverage 0.8")
    assert (
        tiers("--distribution histogram") == tiers("--histogram 4 3 2 1 --seed 0") != tiers("--histogram 1,0")
    )
    assert tiers("--histogram=4 3 2 1") == tiers("--distribution histogram")


def test_a_warm_up_that_leaves_nothing_is_kept_and_says_so():
    result = profile("--lookup_session --warmup_iterations 20")
    assert result["stages"][0]["iterations"] == 20 and "include the warm-up" in result["warnings"][0]


def test_distributions():
    random = np.random.default_rng(0)
    assert (PowerLaw(630_000).draw(random, 10**6) == 0).mean() == pytest.approx(0.0837, abs=0.001)
    assert (HotKey(1000, 0.01, 0.9).draw(random, 10**5) <= 9).mean() == pytest.approx(0.9, abs=0.005)
    assert (Histogram(1001, (3, 1)).draw(random, 10**5) < 500).mean() == pytest.approx(0.75, abs=0.007)
    for keys in (PowerLaw(5, 1), PowerLaw(5, 0), HotKey(5), Histogram(5)):
        assert set(keys.draw(random, 1000)) == set(range(5))
    assert PowerLaw(1).draw(random, 2).tolist() == [0, 0]


def test_statistics_follow_hps():
    labels = {"lookup": ("embedding_cache", "x")}
    (stage,) = summarise({"lookup": [500.0, *range(100, 0, -1)]}, labels, warmup=1)
    assert (stage.iterations, stage.median, stage.p95, stage.p99, stage.max) == (100, 51, 96, 100, 100)
    assert stage.throughput_per_s == 1000 / 51
    assert summarise({"lookup": [1.0, 2.0]}, labels, warmup=2)[0].iterations == 2


def test_a_sparse_table_is_drawn_from_its_own_keys(tmp_path):
    cache("generate", tmp_path, "--table_size 1000 --sparse --dram_rows 300")
    result = profile("--config", tmp_path / "ps.json", "--embedding_cache")
    assert result["default_rows"] == 0 and result["tiers"]["dram"]["hits"] and result["tiers"]["ssd"]["hits"]
    with pytest.raises(BadInput, match="exists already"):
        cache("generate", tmp_path)


def test_keys_beyond_the_table_get_default_rows_and_a_warning(config):
    result = profile("--config", config(), "--lookup_session --table_size 5000")
    assert result["default_rows"] and "--table_size" in result["warnings"][0]


def test_preloading_and_cache_size(config):
    caches = open_model(
        config(init_ec=True, hit_rate_threshold=0, default_value_for_each_table=[3]), device="cpu"
    )
    assert [(name, each.l1_rows, each.table.default) for name, each in caches.items()] == [
        ("table0", 256, 3),
        ("table1", 256, 0),
    ]
    found = caches["table1"].query(np.array([0, 255, 256, 999]))
    assert (
        found.hit_rate == 0.5
        and (found.rows.numpy() == caches["table1"].table.vectors[[0, 255, 256, 999]]).all()
    )


def test_quoted_values_letter_case_and_a_byte_order_mark_change_nothing(config):
    clean = load_config(config())
    path = config(
        gpucache="True", gpucacheper="0.2", deployed_device_list=["0"], max_batch_size=" 4096", retired=1
    )
    path.write_text(path.read_text().replace("supportlonglong", "SupportLongLong"), encoding="utf-16")
    assert load_config(path) == clean


@pytest.mark.parametrize(
    ("keys", "flags", "cause"),
    [
        (
            {"sparse_files": None, "deployed_device_list": None},
            "",
            "add .*sparse_files`, .*device_list`, which",
        ),
        ({"top": {"models": 3}}, "", "Expected `array`"),
        ({"gpucacheper": 20}, "", r"models\[0\].gpucacheper"),
        ({"gpucache": "perhaps"}, "", r"models\[0\].gpucache`"),
        ({"embedding_vecsize_per_table": [4]}, "", "embedding_vecsize_per_table` must have one entry"),
        ({"embedding_vecsize_per_table": [4, 8]}, "", "set embedding_vecsize_per_table to 4"),
        ({"sparse_files": ["table0", "gone"]}, "", r"sparse_files\[1\]`: cannot open"),
        ({"max_batch_size": 1}, "", "raise `max_batch_size`"),
        ({"top": {"fuse_embedding_table": True}}, "", "fuse_embedding_table"),
        ({"top": {"volatile_db": {}}}, "", "both disabled"),
        ({"top": {"volatile_db": {"type": "memcached"}}}, "", "volatile_db.type"),
        ({"use_static_table": True}, "--refresh_embeddingcache", "only a dynamic cache"),
        ({}, "--num_key 0", "--num_key"),
        ({}, "--distribution zipf", "not a --distribution"),
        ({}, "--histogram 0 0", "--histogram"),
        ({}, "--hot_key_coverage 80", "--hot_key_coverage"),
        ({}, "--alpha nan", "--alpha.*not a number"),
        ({}, "--powerlaw --distribution hotkey", "contradicts"),
        ({}, "--config .", "give the path of a ps.json"),
        ({"embedding_table_names": ["a", "a"]}, "", "repeats a name"),
    ],
)
def test_bad_input_names_what_is_at_fault(config, keys, flags, cause):
    with pytest.raises(BadInput, match=cause):
        profile("--config", config(**keys), "--lookup_session", flags)


@pytest.mark.parametrize(
    ("name", "content", "cause"), [("key", b"", "is empty"), ("key", b"123", "whole number")]
)
def test_damaged_model_files_are_refused(config, tmp_path, name, content, cause):
    (tmp_path / "table1" / name).write_bytes(content)
    with pytest.raises(BadInput, match=cause):
        profile("--config", config(), "--lookup_session")


def test_gpu_figures_come_from_the_hosts_daemon(nvml, start):
    nvml[0].set(gpu_util=0.5, sm_active=0.25, sm_occupancy=0.125)
    assert _gpu_sums("none") is None
    start("up", "--port", 0, "--interval", "0.2s", "--flush", "1s").wait_for_line("sampling")
    client = wait_for(lambda: running_server(load_settings()))
    (host,) = wait_for(lambda: [row for row in client.get("/hosts", dict)["rows"] if row["gpus"]], step=0.3)
    uuid = host["gpus"][0]["uuid"].removeprefix("GPU-")
    before = _gpu_sums(uuid)
    figures = wait_for(lambda: (gpu := _gpu_sums(uuid).since(before)) and gpu.sm_efficiency and gpu, step=0.3)
    assert (figures.gpu_util, figures.sm_efficiency) == pytest.approx((0.5, 0.25), abs=0.01)


@pytest.mark.gpu
def test_a_long_run_has_gpu_figures(start):
    start("up", "--port", 0, "--interval", "0.2s").wait_for_line("sampling")
    result = json.loads(cache("profile --json --lookup_session --iterations 50000").stdout)
    assert result["gpu"]["gpu_util"] > 0 and result["peak_device_bytes"] > 0


def test_no_mode_is_a_hint_and_not_a_failure():
    result = cache("profile")
    assert result.exit_code == 0 and "--embedding_cache" in result.stderr


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("hugectr_ci_ps_template", None),
        ("hugectr_multi_table", None),
        ("backend_wdl_two_tables_vdb", None),
        ("hugectr_ci_ps_template_2022_legacy", "embedding_vecsize_per_table"),
        ("backend_2021_two_models_legacy", "deployed_device_list"),
        ("backend_pytorch_ensemble", "supportlonglong"),
    ],
)
def test_real_configs(corpus, tmp_path, name, fault):
    path = corpus / "hps" / f"{name}.json"
    if fault:
        with pytest.raises(BadInput, match=f"add .*{fault}`"):
            load_config(path)
        return
    whole = json.loads(path.read_text())
    model = whole["models"][0]
    write_table(tmp_path, np.arange(1000), model["embedding_vecsize_per_table"][-1], seed=0)
    model["sparse_files"][-1] = str(tmp_path)
    (tmp_path / "ps.json").write_text(json.dumps(whole))
    result = profile("--config", tmp_path / "ps.json", "--embedding_cache --num_key 26")
    assert result["stages"][-1]["mean"] > 0.8  # all three preload at least half the table


@pytest.mark.parametrize(
    ("volatile", "policy", "persistent", "expected"),
    [
        ("none", "oldest", "rocks", ("disabled", "evict_oldest", "rocks_db")),
        ("parallel_map", "least_used", "none", ("parallel_hash_map", "evict_least_used", "disabled")),
        ("hash", "random", "disable", ("hash_map", "evict_random", "disabled")),
    ],
)
def test_the_short_names_and_32_bit_queries_of_hps(tmp_path, volatile, policy, persistent, expected):
    model = {"sparse_files": ["a"], "deployed_device_list": [0], "embedding_vecsize_per_table": [4]}
    model |= {"maxnum_catfeature_query_per_table_per_sample": [1], "default_value_for_each_table": [0]}
    document = {"supportlonglong": False, "models": [model], "persistent_db": {"type": persistent}}
    path = tmp_path / "ps.json"
    path.write_text(json.dumps(document | {"volatile_db": {"type": volatile, "overflow_policy": policy}}))
    config = load_config(path)
    assert (
        config.volatile_db.type,
        config.volatile_db.overflow_policy,
        config.persistent_db.type,
    ) == expected
