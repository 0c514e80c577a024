"""Small histories whose right figures are known, in a real Prometheus."""

import subprocess
import time
from contextlib import ExitStack, closing

import pytest

from tests.importers.prometheus.test_fleet import load, waste
from tests.support.prometheus import needs_prometheus, prometheus_with
from tests.support.waiting import wait_for
from warpwatch.core.answers.job import JobDetail
from warpwatch.core.answers.usage import Ranking
from warpwatch.core.errors import BadInput, Unauthorized, Unavailable
from warpwatch.core.settings import load_settings
from warpwatch.importers.prometheus import following
from warpwatch.importers.prometheus.client import Prometheus
from warpwatch.importers.prometheus.history import History
from warpwatch.importers.slurm.accounting import Accounting

pytestmark = needs_prometheus
T = 1_774_940_400  # 2026-03-31T07:00Z
UTIL = "DCGM_FI_DEV_GPU_UTIL"
SLICE = "NVIDIA A100-SXM4-40GB MIG 3g.20gb"


def series(first, last, value=80, metric=UTIL, every=30, at=T, **labels):
    """Samples for the minutes from `first` to `last`."""
    gpu = labels.get("gpu", "0")
    usual = {"job": "gpus", "instance": "n1:9400", "Hostname": "n1", "gpu": gpu, "UUID": f"GPU-{gpu}"}
    labels = {key: text for key, text in (usual | labels).items() if text}
    moments = range(at + round(first * 60) + every, at + round(last * 60) + 1, every)
    return metric, labels, dict.fromkeys(moments, value)


def jobstats(first, last, value, metric, **labels):
    usual = {"Hostname": "", "gpu": "", "UUID": "", "uuid": "GPU-0", "ordinal": "0", "instance": "n1:9445"}
    return series(first, last, value, f"nvidia_gpu_{metric}", **usual | labels)


@pytest.fixture
def serve(tmp_path):
    with ExitStack() as stack:
        yield (
            lambda found, *options: (
                stack.enter_context(closing(prometheus_with(found, tmp_path, *options))).url
            )
        )


def rows(client, **more):
    return {
        row.name: row for row in client.get("/workflows", Ranking, {"since": "all", "all": True} | more).rows
    }


def minutes(client, **more):
    return {name: round(row.gpu_hours * 60, 3) for name, row in rows(client, **more).items()}


CASES = {
    "a job follows another within a window": (
        [
            series(0, 12, hpc_job="1"),
            series(12, 13, hpc_job="2"),
            series(13, 14, 0),
            series(14, 31, hpc_job="3"),
        ],
        {"1": 12, "2": 1, "3": 17},
    ),
    "tenants split the time that they share": (
        [series(0, 30, hpc_job="1"), series(12, 22, hpc_job="2")],
        {"1": 25, "2": 5},
    ),
    "replicas are not added": (
        [
            series(*times, hpc_job=job, replica=r)
            for r in "ab"
            for job, times in (("1", (0, 12)), ("2", (12, 30)))
        ],
        {"1": 12, "2": 18},
    ),
    "a gap is nobody's": ([series(0, 12, hpc_job="1"), series(19, 60, hpc_job="1", other="x")], {"1": 53}),
    "a missed scrape is no gap": (
        [series(0, 12, hpc_job="1"), series(12.5, 30, hpc_job="1", other="x")],
        {"1": 30},
    ),
    "an interval need not divide the window": ([series(0, 90, every=45, hpc_job="1")], {"1": 90}),
    "hosts have intervals of their own": (
        [
            series(0, 30, every=15, hpc_job="1"),
            series(0, 30, every=60, hpc_job="2", gpu="1", instance="n2:1"),
        ],
        {"1": 30, "2": 30},
    ),
    "rare scrapes get longer windows": ([series(0, 180, every=900, hpc_job="1")], {"1": 180}),
    "the exporter's pod holds nothing": (
        [
            series(0, 30, pod="metrics-x7k2p", namespace="ops", container="main"),
            ("up", {"job": "gpus", "pod": "metrics-x7k2p"}, {T: 1}),
            series(0, 30, gpu="1", pod="rerank-6c8d9f7b5d-q2w4z", namespace="search"),
            series(
                0, 30, gpu="2", pod_name="asr-worker-0", pod_namespace="speech", pod="dcgm-exporter-bbbbb"
            ),
        ],
        {"(unattributed)": 30, "search/rerank": 30, "speech/asr": 30},
    ),
    "of two exporters, the one that knows the job counts": (
        [series(0, 30), jobstats(0, 12, 80, "duty_cycle", jobid="1"), jobstats(12, 30, 80, "duty_cycle")],
        {"1": 12, "(unattributed)": 18},
    ),
    "an older jobstats gives the job as a value": (
        [
            jobstats(0, 30, 80, "duty_cycle"),
            jobstats(0, 12, 48220001, "jobId"),
            jobstats(12, 30, 7, "jobId", x="y"),
        ],
        {"48220001": 12, "7": 18},
    ),
    "a card is not counted beside its slices": (
        [
            jobstats(0, 35, 0, "memory_used_bytes", jobid="9"),
            jobstats(0, 35, 0, "memory_used_bytes", jobid="1", uuid="MIG-a", GPU_I_ID="2", name=SLICE),
        ],
        {"1": 15},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_who_held_the_time(serve, server, case):
    found, expected = CASES[case]
    url = serve(found)
    load(url, server, start=T - 3600, end=T + 4 * 3600)
    assert minutes(server) == expected
    assert load(url, server, start=T - 3600, end=T + 4 * 3600).gpu_hours == 0


def test_values_units_peaks_and_lies(serve, server):
    memory = series(0, 30, 1000, "DCGM_FI_DEV_FB_USED", hpc_job="1")
    memory[2][T + 600] = 7000
    found = [
        series(0, 30, 40, hpc_job="1"),
        series(0, 30, 0.9, "DCGM_FI_PROF_GR_ENGINE_ACTIVE", hpc_job="1"),
        series(0, 30, 140737488355328, "DCGM_FI_PROF_SM_ACTIVE", hpc_job="1"),
        series(0, 30, "NaN", "DCGM_FI_PROF_DRAM_ACTIVE", hpc_job="1"),
        series(0, 30, "+Inf", "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", hpc_job="1"),
        memory,
    ]
    load(serve(found), server, start=T, end=T + 3600)
    row = rows(server)["1"]
    assert (row.gpu_util, row.sm_efficiency, row.tensor_active, row.dram_active) == (0.4, None, None, None)
    assert row.sources == ["prometheus"]
    assert server.get("/jobs/1", dict)["peak_memory_mib"] == 7000
    assert waste(server).recoverable_gpu_hours == pytest.approx(0.5 * (1 - 0.4 / 0.5))


def test_a_slice_is_as_busy_as_its_graphics_engine(serve, server):
    labels = {"GPU_I_ID": "7", "GPU_I_PROFILE": "1g.10gb", "hpc_job": "1"}
    found = [series(0, 70, 0, **labels), series(0, 70, 0.9, "DCGM_FI_PROF_GR_ENGINE_ACTIVE", **labels)]
    load(serve(found), server, start=T, end=T + 7200)
    assert (minutes(server), rows(server)["1"].gpu_util) == ({"1": 10}, pytest.approx(0.9))


def test_slices_of_mixed_sizes_are_never_called_underfed(serve, server):
    slices = (("0", "3g.40gb", 0.33), ("0", "1g.10gb", 0), ("1", "1g.10gb", 0.25))
    found = [
        series(
            0,
            420,
            util,
            "DCGM_FI_PROF_GR_ENGINE_ACTIVE",
            gpu=card,
            GPU_I_ID=str(n),
            GPU_I_PROFILE=size,
            hpc_job=str(n + 1),
        )
        for n, (card, size, util) in enumerate(slices)
    ]
    load(serve(found), server, start=T, end=T + 8 * 3600)
    judged = waste(server)
    assert (judged.unknown_gpu_hours, judged.unused_gpu_hours, judged.underfed_gpu_hours) == pytest.approx(
        (3, 1, 1)
    )


def test_an_idle_slice_of_a_busy_card_is_unused(serve, server):
    labels = {"GPU_I_ID": "7", "GPU_I_PROFILE": "1g.10gb", "modelName": "NVIDIA H100 80GB HBM3"}
    readings = ((0, "DCGM_FI_PROF_GR_ENGINE_ACTIVE"), (600, "DCGM_FI_DEV_POWER_USAGE"))
    found = [
        series(n * 210, n * 210 + 210, *each, hpc_job=str(n + 1), **labels)
        for each in readings
        for n in (0, 1)
    ]
    load(serve(found), server, start=T, end=T + 8 * 3600)
    assert waste(server).unused_gpu_hours == pytest.approx(1)


def test_with_no_owners_idle_time_is_unallocated(serve, server, warpwatch):
    printed = warpwatch(
        "import", serve([series(0, 60, 0), series(0, 60, 10, gpu="1")]), "--since", "all"
    ).stdout
    assert "DCGM_FI_PROF_SM_ACTIVE is missing" in printed
    assert "HOST" in printed
    judged = waste(server, by="host")
    assert (judged.unallocated_gpu_hours, judged.recoverable_gpu_hours) == pytest.approx((1, 0.8))
    assert [row.name for row in judged.rows] == ["n1"]


NODE = [series(0, 60, value, gpu=gpu, Hostname="n1.example.org") for gpu, value in (("0", 80), ("1", 0))]
DUMP = "JobID|JobName|User|Start|End|NodeList|AllocTRES\n"
WHOLE_AND_HALF = f"""{DUMP}1|whole|ann|{T + 120}|{T + 1320}|n[1-2]|gres/gpu=4
2|half|bob|{T + 1500}|{T + 3000}|n1|gres/gpu=1
"""


@pytest.mark.parametrize("later", [False, True])
def test_without_labels_a_job_that_had_the_whole_node_is_joined(serve, database, server, tmp_path, later):
    url = serve(NODE)
    (tmp_path / "sacct").write_text(WHOLE_AND_HALF)
    for dump in [None] * later + [tmp_path / "sacct"] * 2:
        load(url, server, dump, T, T + 3600)
    assert minutes(server) == minutes(server, host="n1.example.org") == {"whole": 40, "(unattributed)": 40}
    assert minutes(server, since=T + 60, until=T + 180) == {"whole": 2, "(unattributed)": 1}
    judged = waste(server)
    assert (judged.unused_gpu_hours, judged.unallocated_gpu_hours) == pytest.approx((1 / 3, 2 / 3))
    assert judged.rows[0].cause == "idle_gpus"


def test_a_later_dump_says_how_far_back_it_reaches(serve, server, tmp_path, warpwatch, monkeypatch):
    url = serve([series(0, 240, hpc_job="")])
    (tmp_path / "sacct").write_text(WHOLE_AND_HALF)
    monkeypatch.setenv("WARPWATCH_KEEP_MINUTES", "1h")
    first, later = (
        " ".join(warpwatch("import", url, "--since", "all", *more).stdout.split())
        for more in ([], ["--sacct", tmp_path / "sacct"])
    )
    assert "only the last `keep_minutes`" in first
    assert "reaches back only as far as `keep_minutes`, to about 2026-03-31 09:00 UTC" in later


def test_windows_that_are_joined_into_hours_are_still_judged_by_five_minutes(serve, server):
    labels = {"hpc_job": "1", "modelName": "NVIDIA H100 80GB HBM3"}
    light = [series(0, 300, 8, **labels), series(0, 300, 6000, "DCGM_FI_DEV_FB_USED", **labels)]
    name, named, samples = series(0, 60, 0, gpu="1", hpc_job="2")
    rare = name, named, {moment: 0 if T + 300 < moment <= T + 3300 else 2 for moment in samples}
    load(serve([*light, rare]), server, start=T, end=T + 6 * 3600, keep_minutes="1m")
    small, seldom = (server.get(f"/jobs/{job}", JobDetail) for job in "12")
    assert (small.judged_step_s, [advice.kind for advice in small.advice]) == (300, ["smaller_gpu"])
    assert not seldom.gpus[0].never_used


def test_a_join_by_node_never_guesses_the_zone(serve, server, tmp_path, warpwatch):
    (tmp_path / "sacct").write_text(
        f"{DUMP}1|whole|ann|2026-03-31T09:10:00|2026-03-31T09:40:00|n1|gres/gpu=2\n"
    )
    url = serve(NODE)
    with pytest.raises(BadInput, match="have no zone: give --timezone"):
        load(url, server, tmp_path / "sacct", T, T + 3600)
    warpwatch("import", url, "--since", "all", "--sacct", tmp_path / "sacct", "--timezone", "Europe/Berlin")
    assert minutes(server) == {"whole": 60, "(unattributed)": 30}


def test_it_asks_for_less_when_refused(serve, server):
    found = [series(0, 600, gpu=str(gpu), hpc_job="1") for gpu in range(8)]
    load(serve(found, "--query.max-samples=150"), server, start=T, end=T + 36000)
    assert minutes(server) == {"1": 8 * 600}


def test_stray_samples_do_not_coarsen_the_days_after_them(serve, server):
    stray = series(-1200, -1150, every=1200, hpc_job="2")
    load(serve([stray, series(1440, 1447, hpc_job="1")]), server, start=T - 86400, end=T + 86400 + 900)
    assert minutes(server, since=T + 86400, until=T + 86400 + 300) == {"1": 5}


def test_a_limit_that_nothing_fits_is_named(serve, server):
    with pytest.raises(Unavailable, match=r"refuses even 5 minutes.*too many samples"):
        load(serve([series(0, 60)], "--query.max-samples=2"), server, start=T, end=T + 3600)


def test_basic_auth_and_a_private_ca(serve, server, tmp_path):
    files = ["-keyout", tmp_path / "key", "-out", tmp_path / "cert"]
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *names], check=True)
    (tmp_path / "web.yml").write_text(
        "tls_server_config: {cert_file: cert, key_file: key}\n"
        "basic_auth_users: {ann: '$2b$04$N.twHo9WsvEhiknIN.QYFuh/b6IbHZD/FbEY.ORjYOipRnR1qkdPi'}\n"  # of "secret"
    )
    url = serve([series(0, 60, hpc_job="1")], f"--web.config.file={tmp_path}/web.yml").replace(
        "http", "https"
    )
    with pytest.raises(Unavailable, match="WARPWATCH_PROMETHEUS_CA_FILE"):
        load(url, server)
    trust = {"prometheus_ca_file": str(tmp_path / "cert")}
    with pytest.raises(Unauthorized, match="WARPWATCH_PROMETHEUS_TOKEN"):
        load(url, server, **trust)
    assert load(url, server, prometheus_user="ann", prometheus_password="secret", **trust).gpu_hours == 1
    assert load(url.replace("//", "//ann:secret@"), server, **trust).url == url


def test_following_stays_within_five_minutes_and_rereads_the_dump(serve, server, tmp_path, monkeypatch):
    (tmp_path / "sacct").write_text("JobID|JobName\n")
    settings, accounting = load_settings(), Accounting(tmp_path / "sacct")
    history = History(
        Prometheus(serve([series(0, 120, hpc_job="1")]), settings), server, settings, accounting
    )
    follower = following.Follower(history, accounting, T, reached=T)
    for minute in range(41, 50):
        monkeypatch.setattr(
            following, "time", type("Clock", (), {"time": lambda at=minute: T + at * 60 + 59})
        )
        while follower.advance():
            pass
    assert minutes(server) == {"1": 47}
    (tmp_path / "sacct").write_text("JobID|JobName\n1|train\n")
    while follower.advance():
        pass
    assert minutes(server) == {"train": 47}


@pytest.mark.parametrize("how", ["--follow", "setting"])
def test_a_server_or_the_command_follows(serve, start, warpwatch, how):
    url = serve([series(0, 60, hpc_job="48220", at=int(time.time()) // 60 * 60 - 3600)])
    service = start("serve", "--port", 0, env={"WARPWATCH_PROMETHEUS": url} if how == "setting" else {})
    assert service.url
    if how == "--follow":
        service = start("import", url, "--follow")
        service.wait_for_line("following")
    wait_for(lambda: "48220" in warpwatch("top", "--all").stdout, step=0.5)
    service.stop()
