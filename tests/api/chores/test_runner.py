"""Chores on real servers that share a database."""

import asyncio
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import pairwise
from types import SimpleNamespace

import pytest

from tests.support.waiting import wait_for
from warpwatch.api.chores.runner import Chore
from warpwatch.api.server import serving
from warpwatch.api.store.db import leases
from warpwatch.core.settings import load_settings

HOUR = 3600
DYING_SERVER = """
import asyncio, time
from warpwatch.api.chores.runner import Chore
from warpwatch.api.server import serving
from warpwatch.api.store.db import leases
from warpwatch.core.settings import load_settings

async def hold(services):
    print("working", flush=True)
    await asyncio.sleep(600)

leases.LEASE_S = 1.5
true_time = time.time
time.time = lambda: true_time() + 86400
with serving(load_settings(port=0), chores=[Chore("work", lambda _: 3600, hold)]):
    time.sleep(600)
"""


def server_with(run, every_s=HOUR, **options):
    return serving(load_settings(port=0), chores=[Chore("work", lambda _: every_s, run, **options)])


def test_two_servers_take_turns_and_rest_between(database):
    runs = []

    async def work(services):
        runs.append(run := SimpleNamespace(start=time.time(), end=None))
        await asyncio.sleep(0.05)
        run.end = time.time()

    with server_with(work, 0.2), server_with(work, 0.2):
        earlier = len(runs)
        wait_for(lambda: len(runs) > earlier + 4)
    assert all(second.start >= first.end + 0.19 for first, second in pairwise(runs))


@pytest.mark.parametrize(("options", "runs"), [({}, 1), ({"fleet_wide": False}, 2), ({"every_s": None}, 0)])
def test_how_many_of_two_servers_run_a_chore(database, options, runs):
    servers = []

    async def work(services):
        servers.append(services)

    with server_with(work, **options), server_with(work, **options):
        pass  # a server that stops lets its first try end
    assert len(servers) == len(set(servers)) == runs


def test_slices_follow_at_once_and_pass_to_another_server(database, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_S", 1.5)
    slices = []

    async def work(services):
        slices.append(services)
        return slices.count(slices[-1]) < 3 or services is slices[0]

    with ExitStack() as first:
        first.enter_context(server_with(work))
        wait_for(lambda: slices)
        with server_with(work):
            earlier = len(slices)
            wait_for(lambda: len(slices) > earlier + 3)
            assert len(set(slices)) == 1
            first.close()
            wait_for(lambda: slices[-3] is not slices[0])
    assert len(slices) - slices.count(slices[0]) == 3


def test_a_long_slice_keeps_its_lease_until_its_server_dies(postgres_url, monkeypatch):
    """That server's clock is a day ahead, too."""
    monkeypatch.setenv("WARPWATCH_DATABASE", postgres_url)
    monkeypatch.setattr(leases, "LEASE_S", 1.5)
    runs = []

    async def work(services):
        runs.append(services)

    with subprocess.Popen([sys.executable, "-c", DYING_SERVER], stdout=subprocess.PIPE) as dying:
        try:
            assert dying.stdout.readline() == b"working\n"
            with server_with(work):
                time.sleep(2.2 * leases.LEASE_S)
                assert not runs
                dying.kill()
                wait_for(lambda: runs)
        finally:
            dying.kill()


@pytest.mark.parametrize("released", [False, True])
def test_a_lease_from_the_future_holds_nothing_up(store, monkeypatch, released):
    with store.write() as connection:
        with monkeypatch.context() as wrong:
            wrong.setattr(leases, "_database_time", lambda _: time.time() + 1000 * HOUR)
            assert leases.take_lease(connection, "work", "a", HOUR) == 0
            if released:
                leases.release_lease(connection, "work", "a", True)
        assert leases.take_lease(connection, "work", "b", HOUR) == 0
        # The old holder can neither keep the lease nor give it away.
        assert not leases.renew_lease(connection, "work", "a")
        leases.release_lease(connection, "work", "a", False)
        assert leases.take_lease(connection, "work", "c", HOUR) == leases.LEASE_S


def test_a_failing_chore_is_logged_once_and_tried_again(caplog):
    tries = []

    async def work(services):
        tries.append(services)
        raise ValueError("broken")

    with server_with(work, 0.01):
        wait_for(lambda: len(tries) > 2)
    assert caplog.text.count("the chore 'work' failed") == 1 and "ValueError: broken" in caplog.text
