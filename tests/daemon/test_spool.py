"""The spool and the sender, against a real server."""

import errno
import os
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.support.batches import START, batch, use
from tests.support.waiting import wait_for
from warpwatch.core.answers.usage import Ranking
from warpwatch.core.errors import Unavailable
from warpwatch.core.wire.access import NewToken
from warpwatch.daemon.sender import Sender
from warpwatch.daemon.spool import Spool

MIB = 1 << 20


def minute(number, host="node1"):
    return batch(use("w", 1, at=START + 60 * number), host=host)


def stored_minutes(client):
    return round(client.get("/workflows", Ranking, {"since": "all"}).gpu_hours * 60, 6)


def deliver(spool, client, host="node1"):
    Sender(spool, client, host).close(60)


@pytest.fixture
def spool(tmp_path):
    with closing(Spool(tmp_path / "spool", MIB)) as opened:
        yield opened


def test_batches_outlive_the_daemon_and_a_wiped_spool_reuses_no_mark(tmp_path, server):
    for number in range(3):
        with closing(Spool(tmp_path / "spool", MIB)) as spool:
            spool.put(minute(number))
            if number:
                deliver(spool, server)
                shutil.rmtree(tmp_path / "spool")
    assert stored_minutes(server) == 3


def test_one_daemon_for_each_spool(spool, tmp_path):
    with pytest.raises(Unavailable, match="another daemon"):
        Spool(tmp_path / "spool", MIB)


def test_corrupt_and_refused_batches_are_set_aside_and_block_nothing(spool, tmp_path, server):
    for number in range(6):
        one = minute(number)
        spool.put(replace(one, rows=[replace(one.rows[0], charge=9)]) if number == 3 else one)
    sorted((tmp_path / "spool/waiting").iterdir())[1].write_bytes(b"\x1f\x8b garbage")
    deliver(spool, server)
    assert (stored_minutes(server), spool.waiting, len(os.listdir(tmp_path / "spool/rejected"))) == (4, 0, 2)
    assert (spool.health().state, "set aside 2" in spool.health().detail) == ("warning", True)


def test_a_batch_too_new_for_the_server_stays_spooled(spool, server):
    spool.put(replace(minute(0), version=99))
    deliver(spool, server)
    assert (spool.waiting, spool.health().state) == (1, "ok")


def test_a_wrong_token_loses_nothing_but_a_clones_old_batches_are_set_aside(spool, server):
    def client_for(host):
        return server.with_token(server.post("/tokens", NewToken, {"role": "host", "subject": host}).token)

    spool.put(minute(0, host="original"))
    spool.put(minute(1, host="clone"))
    deliver(spool, server.with_token("wrong"), "clone")
    assert spool.waiting == 2
    deliver(spool, client_for("elsewhere"), "clone")
    assert spool.waiting == 1
    deliver(spool, client_for("clone"), "clone")
    assert (spool.waiting, stored_minutes(server)) == (0, 1)


def test_a_full_spool_drops_cache_counters_before_gpu_sums(tmp_path, server):
    with closing(Spool(tmp_path / "spool", 10 * 4096)) as spool:
        for number in range(10):
            spool.put(minute(number))
            spool.put(batch(), expendable=True)
        assert (spool.health().state, spool.waiting) == ("warning", 10)
        spool.put(minute(10))
        assert (spool.health().state, "dropped 1 batches of GPU sums" in spool.health().detail) == (
            "failed",
            True,
        )
        deliver(spool, server)
    assert stored_minutes(server) == 10


def test_on_a_full_disk_batches_wait_in_memory(tmp_path, server):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=16k", "small", disk], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a small filesystem")
    try:
        with closing(Spool(disk, MIB)) as spool:
            for number in range(20):
                spool.put(minute(number))
            assert "No space left" in spool.health().detail
            deliver(spool, server)
            spool.put(minute(20))
            assert spool.health().state == "ok"
            deliver(spool, server)
    finally:
        subprocess.run(["umount", disk], check=True)
    assert stored_minutes(server) == 21


def test_a_lost_acknowledgement_doubles_nothing(spool, server):
    class LosesFirstAnswer:
        calls = 0

        def post(self, *arguments, **options):
            receipt = server.post(*arguments, **options)
            self.calls += 1
            if self.calls == 1:
                raise Unavailable("the connection broke")
            return receipt

    spool.put(minute(0))
    client = LosesFirstAnswer()
    sender = Sender(spool, client, "node1")
    sender.send_soon()
    wait_for(lambda: not spool.waiting)
    sender.close(60)
    assert (client.calls, stored_minutes(server)) == (2, 1)


def test_a_renamed_host_is_not_taken_for_a_restore(spool, server, caplog):
    for number, host in enumerate(["old", "new"]):
        spool.put(minute(number, host))
        deliver(spool, server, host)
    assert (stored_minutes(server), "restore" in caplog.text) == (2, False)


def test_running_out_of_descriptors_sets_nothing_aside(spool, server, monkeypatch):
    def refuse(_):
        raise OSError(errno.EMFILE, "Too many open files")

    spool.put(minute(0))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", refuse)
        deliver(spool, server)
    deliver(spool, server)
    assert (stored_minutes(server), spool.health().state) == (1, "ok")


def test_only_a_full_disk_costs_the_batches_kept_for_a_restore(spool, tmp_path, server):
    spool.put(minute(0))
    deliver(spool, server)
    (tmp_path / "spool/draft").mkdir()
    spool.put(minute(1))
    assert (spool.health().state, len(os.listdir(tmp_path / "spool/sent"))) == ("warning", 1)
