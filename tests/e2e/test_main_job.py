"""`up`, `record` and `pause` as real processes, on simulated GPUs."""

import json
import os
import pwd
import signal
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.waiting import wait_for
from warpwatch.core.answers.usage import Hosts, Ranking
from warpwatch.core.errors import Forbidden, Unauthorized
from warpwatch.core.process.home import running_server
from warpwatch.core.settings import load_settings
from warpwatch.daemon.local_socket import request

FAST = ("--port", 0, "--interval", "200ms", "--flush", "400ms")
STARVED = {"gpu_util": 1.0, "sm_active": 0.2, "sm_occupancy": 0.05, "dram_active": 0.1}


@pytest.fixture
def busy_host(nvml, gpu_job):
    nvml.count = 4
    starved = gpu_job(WARPWATCH_WORKFLOW="=starved <b>\x1b[2J").pid
    nvml[0].set(pids=[starved], **STARVED)
    nvml[1].set(pids=[starved], **STARVED)
    nvml[2].set(pids=[gpu_job(WARPWATCH_WORKFLOW="full").pid], gpu_util=1.0, sm_active=0.9, sm_occupancy=0.6)
    return nvml


def client_of(service):
    assert service.url
    return running_server(load_settings())


def ranking(client):
    return client.get("/workflows", Ranking, {"all": True})


def test_up_ranks_this_hosts_workflows_and_flushes_at_sigterm(busy_host, start, warpwatch, home):
    up = start("up", "--port", 0, "--interval", "200ms", "--flush", "1h")
    up.wait_for_line("sampling 4 GPUs")
    began = time.monotonic()
    with pytest.raises(Unauthorized):
        client_of(up).with_token("").get("/workflows", Ranking)
    busy_host[3].xid(79)
    time.sleep(1.5)
    least_s = time.monotonic() - began
    up.stop()

    answer = json.loads(warpwatch("top", "--json").stdout)
    (row,) = answer["rows"]
    assert (row["name"], row["user"]) == ("=starved <b>\ufffd[2J", pwd.getpwuid(os.geteuid()).pw_name)
    assert (row["verdict"], row["sources"], row["gpu_hours_share"]) == (
        "underfed",
        ["gpm"],
        pytest.approx(0.5),
    )
    assert (row["sm_efficiency"], row["active_warps"]) == pytest.approx((0.2, 3.2), rel=1e-4)
    assert answer["gpu_hours"] * 3600 / 4 >= least_s
    assert answer["held_gpu_hours"] == pytest.approx(answer["gpu_hours"] * 0.75)
    assert warpwatch("top", "--csv").stdout.splitlines()[1].startswith("\"'=starved")
    assert warpwatch("hosts").stdout.splitlines()[1].split()[1] == "stopped"
    assert json.loads(warpwatch("hosts", "--json").stdout)["rows"][0]["xids"][0]["code"] == 79
    assert (home / "admin.token").stat().st_mode & 0o777 == 0o600
    assert (home / "admin.token").read_text().strip() not in up.log


def test_without_a_gpu_up_says_so_once_and_keeps_serving(start):
    if Path("/dev/nvidiactl").exists():
        pytest.skip("this machine has a GPU")
    up = start("up", *FAST)
    client = client_of(up)
    (host,) = wait_for(lambda: client.get("/hosts", Hosts).rows)
    assert (host.state, host.gpus, ranking(client).gpu_hours, up.log.count("no GPU")) == ("ok", [], 0, 1)


def test_a_hung_gpu_is_charged_as_unmeasured_and_stops_nothing(busy_host, start):
    up = start("up", *FAST)
    client = client_of(up)
    wait_for(lambda: len(ranking(client).rows) == 2)
    busy_host[2].hang()
    wait_for(lambda: client.get("/hosts", Hosts).rows[0].state == "failed" and ranking(client).unjudged)
    starved, full = ranking(client).rows
    assert (full.coverage < 1, full.sm_efficiency) == (True, pytest.approx(0.9, rel=1e-4))
    assert full.gpu_hours == pytest.approx(starved.gpu_hours / 2)
    up.stop()


def test_a_pause_releases_nvml_is_charged_and_ends_by_itself(busy_host, start, warpwatch):
    client = client_of(start("up", *FAST))
    wait_for(lambda: ranking(client).rows)
    assert "no GPU '9'" in warpwatch("pause", "1m", "--gpu", 9, check=False).stderr
    assert "Paused all sampling for 10 min" in warpwatch("pause", "10m").stdout
    assert busy_host.users == 0
    wait_for(lambda: "paused" in [entry.cause for entry in ranking(client).unjudged])
    warpwatch("pause", "200ms")
    wait_for(lambda: busy_host.users == 1)
    answer = ranking(client)
    assert answer.held_gpu_hours == pytest.approx(answer.gpu_hours * 0.75)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to become other users")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_user_may_pause_only_their_own_gpus(nvml, gpu_job, start):
    nvml.count = 3
    nvml[0].set(pids=[gpu_job(user=1).pid], **STARVED)
    nvml[1].set(pids=[gpu_job(user=1).pid, gpu_job(user=2).pid], **STARVED)

    def pause_as(uid, **message):
        answer, writer = os.pipe()
        if not (child := os.fork()):
            try:
                os.setuid(uid)
                os.write(
                    writer,
                    " ".join(request(path, {"type": "pause", "seconds": 60} | message)["gpus"]).encode(),
                )
            except Forbidden:
                os.write(writer, b"refused")
            finally:
                os._exit(0)
        os.close(writer)
        os.waitpid(child, 0)
        with open(answer) as pipe:
            return pipe.read()

    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        path = Path(folder, "probe.sock")
        up = start("up", *FAST, env={"WARPWATCH_SOCKET": str(path)})
        client = client_of(up)
        wait_for(lambda: len(ranking(client).rows) == 2)
        assert [pause_as(2), pause_as(1, gpus=["1"]), pause_as(1, seconds=86400)] == ["refused"] * 3
        assert pause_as(1) == nvml[0].uuid
        wait_for(
            lambda: [gpu.cause for gpu in client.get("/hosts", Hosts).rows[0].gpus] == ["paused", "", ""]
        )
        up.stop()


def test_a_recording_replays_elsewhere_and_is_skipped_where_the_daemon_ran(
    busy_host, start, warpwatch, tmp_path
):
    up = start("up", *FAST)
    up.wait_for_line("sampling 4 GPUs")
    file = tmp_path / "live.csv"
    recorder = start("record", file, "--interval", "200ms")
    wait_for(lambda: file.exists() and file.read_text().count("\n") > 24)
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait(60) == 0
    assert "exists" in warpwatch("record", file, check=False).stderr

    (here,) = json.loads(warpwatch("replay", file, "--json").stdout)["files"]
    assert (here["gpu_hours"], here["ignored_columns"], here["skipped_gpu_hours"] > 0) == (0, [], True)
    elsewhere = {"WARPWATCH_HOME": str(tmp_path / "elsewhere")}
    warpwatch("replay", file, env=elsewhere)
    answer = json.loads(warpwatch("top", "--json", env=elsewhere).stdout)
    assert answer["gpu_hours"] == pytest.approx(here["skipped_gpu_hours"])
    (row,) = answer["rows"]
    assert (row["name"], row["warp_fill"]) == ("=starved <b>\ufffd[2J", pytest.approx(0.05))
