"""Cluster users, with a real munged and no token."""

import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.batches import batch, send, use
from tests.support.pages import Visitor
from tests.support.traces import training
from tests.support.tracing import PlayedDaemon, target
from warpwatch.api.server import serving
from warpwatch.core.errors import BadInput, Forbidden, Unauthorized, Unavailable
from warpwatch.core.process import munge
from warpwatch.core.process.home import admin_token, running_server
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.access import Caller, ServerInfo, SignInLink, Tokens
from warpwatch.dashboards import site

ME = pwd.getpwuid(os.getuid()).pw_name
as_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can run a command as another user")


@pytest.fixture
def socket(munged):
    return munged()


@pytest.fixture
def server(socket):
    settings = load_settings(port=0, munge=True, munge_socket=str(socket))
    with serving(settings, site.ROUTERS) as address:
        yield address.client(admin_token(settings))


@pytest.fixture
def on_login_node(server, socket, home):
    """Runs a command as a user who has nothing but the machine's settings, and no access to their `home`."""
    config = socket.with_name("warpwatch.toml")
    config.write_text(f'server = "{server.url}"\nmunge = true\nmunge_socket = "{socket}"\n')
    # The tests' own Python may be in a folder that is closed to other users.
    python = shutil.which(f"python3.{sys.version_info.minor}", path=os.defpath) or sys.executable
    start = f"import runpy, site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    start += "; runpy.run_module('warpwatch.cli', run_name='__main__')"
    env = {"WARPWATCH_CONFIG": str(config), "WARPWATCH_HOME": str(home)}

    def run(uid, *arguments, check=True):
        command = [python, "-S", "-c", start, *map(str, arguments)]
        result = subprocess.run(command, env=env, user=uid, cwd="/", capture_output=True, text=True)
        assert not check or result.returncode == 0, result.stderr
        return result

    return run


def person(server, socket, **options):
    settings = load_settings(server=server.url, munge=True, munge_socket=str(socket))
    return running_server(settings, **{"for_person": True} | options)


@as_root
def test_job_and_trace_need_no_token(server, on_login_node, tmp_path):
    name, hour_ago = pwd.getpwuid(1).pw_name, int(time.time()) // 60 * 60 - 3600
    send(server, batch(use("train", at=hour_ago, job="48227", user=name, gpu_util=0.5)))
    daemon = PlayedDaemon(server, "node1", target(10, job="48227", user=name))
    assert "train" in on_login_node(1, "job", 48227).stdout
    assert "/signin?code=" in on_login_node(1, "signin").stdout

    with ThreadPoolExecutor() as threads:
        tracing = threads.submit(on_login_node, 1, "trace", "--job", 48227)
        assert daemon.poll()
        (order,) = daemon.claim()
        daemon.deliver(order, training().write(tmp_path / "trace.json"))
        assert order.user == name and "48227" in tracing.result().stdout + tracing.result().stderr
    assert "another user" in on_login_node(2, "trace", "--job", 48227, check=False).stderr


@as_root
def test_an_id_without_a_name_is_refused(server, socket):
    made = subprocess.run(
        ["munge", "-S", socket, "-s", "warpwatch"], user=54321, capture_output=True, text=True
    )
    visitor = Visitor(server.url, Authorization=f"MUNGE {made.stdout.strip()}")
    assert "no user with the id 54321" in visitor.page("/api/v1/server", 401)


def test_it_gives_the_user_role_even_to_root(server, socket):
    client = person(server, socket)
    assert client.get("/server", ServerInfo).caller == Caller(ME, "user", ME)
    with pytest.raises(Forbidden):
        client.get("/tokens", Tokens)
    with pytest.raises(Forbidden):
        send(client, batch(use("w")))
    browser = Visitor(server.url)
    assert browser.request("GET", client.post("/signin-links", SignInLink, None).path).status == 303
    assert f"Sign out {ME}" in browser.text("/")


def test_a_credential_is_for_one_request_to_warpwatch(server, socket):
    def answer(credential, status):
        return Visitor(server.url, Authorization=f"MUNGE {credential}").page("/api/v1/server", status)

    credential = munge.encode(socket)
    assert ME in answer(credential, 200) and "replayed" in answer(credential, 401)
    for_another = subprocess.check_output(["munge", "-S", socket, "-n"], text=True).strip()
    assert "not for warpwatch" in answer(for_another, 401)
    for damaged in ("x", "MUNGE:", "MUNGE::", "é", munge.encode(socket)[:-9] + ":"):
        assert "refuses the MUNGE credential" in answer(damaged, 401)


def test_what_goes_wrong_is_named(server, socket, munged, tmp_path):
    with pytest.raises(Unauthorized, match="same MUNGE key"):
        person(server, munged()).get("/server", ServerInfo)
    with pytest.raises(Unavailable, match=r"munged on .* does not answer"):
        person(server, tmp_path / "none").get("/server", ServerInfo)
    with pytest.raises(BadInput, match="needs a token"):
        person(server, socket, for_person=False)
    with serving(load_settings(port=0)) as other, pytest.raises(Unauthorized, match="does not accept MUNGE"):
        person(other, socket).get("/server", ServerInfo)
