"""Real processes are killed, and the GPU-seconds sampled are compared with those stored."""

import gzip
import os
import shutil
import signal
import socket
import time
from contextlib import closing, suppress

import msgspec
import pytest

from benchmarks.measure import family
from tests.support.batches import START, batch, use
from tests.support.postgres import Postgres, programs
from tests.support.waiting import wait_for
from warpwatch.core.answers.usage import Hosts, Ranking
from warpwatch.core.errors import Unavailable
from warpwatch.core.intervals import length, merged
from warpwatch.core.process.home import running_server
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.access import NewToken
from warpwatch.core.wire.batch import Batch, decode_upload, encode_upload
from warpwatch.daemon import sampler
from warpwatch.daemon.batcher import Batcher
from warpwatch.daemon.spool import Spool


class Fleet:
    """One server on a fixed port, and one host with two GPUs that enrols with a join token."""

    def __init__(self, start, folder):
        self._start, self.spool = start, folder / "spool"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.start_server()
        join = self.client.post("/tokens", NewToken, {"role": "join"}).token
        self.host = {
            "WARPWATCH_HOME": str(folder),
            "WARPWATCH_SERVER": self.server.url,
            "WARPWATCH_TOKEN": join,
        }

    def start_server(self):
        self.server = self._start("serve", "--port", self._port)
        assert self.server.url
        self.client = running_server(load_settings())

    def start_daemon(self):
        self.daemon = self._start(
            "daemon", "--interval", "100ms", "--flush", "100ms", env=self.host | {"WARPWATCH_HOST": "node1"}
        )

    def kill(self, process):
        process.kill()
        process.wait()

    def stored_us(self):
        with suppress(Unavailable):
            return round(self.client.get("/workflows", Ranking, {"since": "all"}).gpu_hours * 3.6e9)
        return 0

    def wait_for_more(self):
        before = self.stored_us()
        wait_for(lambda: self.stored_us() > before)

    def waiting(self):
        return len(os.listdir(self.spool / "waiting"))

    def check_nothing_lost_or_doubled(self):
        wait_for(lambda: not self.waiting())
        self.daemon.stop()
        files = list(self.spool.glob("*/*.gz"))
        batches = [msgspec.json.decode(gzip.decompress(path.read_bytes()), type=Batch) for path in files]
        assert {path.parent.name for path in files} == {"sent"}
        assert self.stored_us() == sum(row.gpu_us for one in batches for row in one.rows) > 0
        return batches


@pytest.fixture
def new_fleet(nvml, gpu_job, start, tmp_path):
    nvml.count = 2
    nvml[0].set(pids=[gpu_job().pid], gpu_util=0.5, sm_active=0.3, sm_occupancy=0.1)
    return lambda: Fleet(start, tmp_path / "host")


def test_a_killed_server_and_a_day_long_outage(database, new_fleet):
    fleet = new_fleet()
    with closing(Spool(fleet.spool, 1 << 30)) as spool:
        for minute in range(1440):
            spool.put(batch(*(use("backlog", 1, at=START + 60 * minute, gpu=str(gpu)) for gpu in range(8))))
    fleet.start_daemon()
    for _ in range(2):
        fleet.wait_for_more()
        fleet.kill(fleet.server)
        fleet.start_server()
    fleet.check_nothing_lost_or_doubled()
    assert "ww_" not in fleet.server.log + fleet.daemon.log


@pytest.mark.skipif(not programs(), reason="needs PostgreSQL")
def test_a_killed_database(new_fleet, monkeypatch):
    with closing(Postgres()) as postgres:
        monkeypatch.setenv("WARPWATCH_DATABASE", postgres.url)
        fleet = new_fleet()
        fleet.start_daemon()
        fleet.wait_for_more()
        postgres.process.send_signal(signal.SIGSTOP)
        for pid in reversed(family(postgres.process.pid)):
            os.kill(pid, signal.SIGKILL)
        postgres.process.wait()
        wait_for(lambda: fleet.waiting() > 3)
        postgres.start()
        fleet.wait_for_more()
        fleet.check_nothing_lost_or_doubled()


def test_a_killed_daemon_loses_only_what_it_had_not_flushed(new_fleet):
    fleet = new_fleet()
    fleet.start_daemon()
    fleet.wait_for_more()
    fleet.kill(fleet.server)
    wait_for(lambda: fleet.waiting() > 3)
    fleet.kill(fleet.daemon)
    fleet.start_server()
    fleet.start_daemon()
    fleet.daemon.wait_for_line("sampling 2 GPUs")
    batches = fleet.check_nothing_lost_or_doubled()

    # What the last run stored is also all of the time that it ran, for both GPUs.
    (last,) = (one for one in batches if one.status.stopped)
    run_us = sum(row.gpu_us for one in batches if one.mark.stream == last.mark.stream for row in one.rows)
    assert run_us / 2000 == pytest.approx(last.spans[0].end_ms - last.spans[0].start_ms, abs=20)


def test_two_daemons_on_one_host_count_its_gpus_once(new_fleet, start, tmp_path):
    fleet, second_home = new_fleet(), tmp_path / "second"
    fleet.start_daemon()
    other = fleet.host | {"WARPWATCH_HOME": str(second_home), "WARPWATCH_HOST": "node1-again"}
    second = start("daemon", "--interval", "100ms", "--flush", "300ms", env=other)
    wait_for(lambda: [host.state for host in fleet.client.get("/hosts", Hosts).rows] == ["warning"] * 2)
    fleet.wait_for_more()
    for daemon in (fleet.daemon, second):
        daemon.stop()
    files = [*fleet.spool.glob("sent/*.gz"), *second_home.glob("spool/sent/*.gz")]
    batches = (msgspec.json.decode(gzip.decompress(path.read_bytes()), type=Batch) for path in files)
    ran = merged((one.spans[0].start_ms, one.spans[0].end_ms) for one in batches if one.status.stopped)
    assert fleet.stored_us() / 2000 == pytest.approx(length(ran), abs=50)


def test_a_database_restored_from_a_backup_is_refilled(new_fleet, warpwatch, home, tmp_path):
    fleet = new_fleet()
    warpwatch("copy-store", tmp_path / "backup.db")  # from before the host enrolled
    fleet.start_daemon()
    fleet.wait_for_more()
    fleet.server.stop()
    for file in home.glob("warpwatch.db*"):
        file.unlink()
    shutil.copy(tmp_path / "backup.db", home / "warpwatch.db")
    fleet.start_server()
    fleet.daemon.wait_for_line("as after a restore")
    fleet.wait_for_more()
    fleet.check_nothing_lost_or_doubled()
    assert fleet.client.get("/hosts", Hosts).rows[0].host == "node1"


@pytest.mark.parametrize("step_s", [-7200, 86400])
def test_a_clock_step_moves_time_but_adds_and_loses_none(nvml, monkeypatch, step_s):
    settings, wall = load_settings(), time.time_ns
    batcher = Batcher(settings)
    with closing(sampler.Sampler(settings)) as host:
        wait_for(lambda: host.tick().samples)
        began = time.monotonic()
        for offset_s in (0, 0, step_s, step_s):
            monkeypatch.setattr(time, "time_ns", lambda offset_s=offset_s: wall() + offset_s * 10**9)
            time.sleep(0.1)
            batcher.take(host.tick())
        elapsed_s = time.monotonic() - began
    (sent,) = decode_upload(encode_upload([_marked(one) for one in batcher.drain([], stopped=True)])).batches
    assert sum(row.gpu_us for row in sent.rows) / 1e6 == pytest.approx(elapsed_s, abs=1)
    assert (sent.spans[1].start_ms - sent.spans[0].end_ms) / 1000 == pytest.approx(step_s, abs=1)


def _marked(one):
    return msgspec.json.encode(msgspec.structs.replace(one, mark=batch().mark))
