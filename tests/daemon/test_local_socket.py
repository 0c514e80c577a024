import os
import threading
from contextlib import ExitStack, closing, suppress

import pytest

from tests.support.waiting import wait_for
from warpwatch.core.errors import BadInput, Forbidden, NotFound, Unavailable
from warpwatch.daemon import local_socket
from warpwatch.daemon.local_socket import LocalSocket, request
from warpwatch.daemon.tracing.probes import Probes
from warpwatch.probe import wire


def refuse(*_):
    raise Forbidden("uid 7: not you", "use sudo: it may")


HANDLERS = {"who": lambda peer, _: {"pid": peer.pid, "uid": peer.uid}, "no": refuse, "quiet": lambda *_: None}


@pytest.fixture
def path(tmp_path):
    deep = tmp_path / ("long" * 30) / "probe.sock"
    with closing(LocalSocket(deep, HANDLERS)):
        yield deep


def is_dropped(connection):
    with suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


def test_a_peer_is_known_by_its_credentials(path):
    assert request(path, {"type": "who", "pid": 1, "uid": 9}) == {"pid": os.getpid(), "uid": os.getuid()}


def test_errors_reach_the_client(path, tmp_path):
    with pytest.raises(Forbidden, match="not you") as caught:
        request(path, {"type": "no"})
    assert (caught.value.reason, caught.value.remedy) == ("uid 7: not you", "use sudo: it may")
    with pytest.raises(BadInput, match="upgrade"):
        request(path, {"type": "new"})
    with pytest.raises(Unavailable, match="no daemon"):
        request(tmp_path / "absent.sock", {"type": "who"})
    with wire.connect(str(path), 30) as connection:
        connection.sendall(b'{"type": "who", "v": 99}\n')
        assert "version" in wire.receive(connection)["error"]


def test_an_older_daemons_error_is_read_whole(tmp_path):
    older = {"no": lambda *_: {"type": "error", "kind": "Forbidden", "error": "not you: use sudo"}}
    with (
        closing(LocalSocket(tmp_path / "sock", older)),
        pytest.raises(Forbidden, match=r"^not you: use sudo$"),
    ):
        request(tmp_path / "sock", {"type": "no"})


@pytest.mark.parametrize(
    "junk",
    [
        b"nonsense\n",
        b"[]\n",
        b"[" * 50_000 + b"\n",
        b'{"v":1,"type":[]}\n',
        b"x" * (wire.MAX_MESSAGE_BYTES + 1),
    ],
    ids=["text", "list", "nested", "type", "long"],
)
def test_junk_ends_only_that_connection(path, junk):
    with wire.connect(str(path), 30) as connection:
        with suppress(ConnectionError):
            connection.sendall(junk)
        assert is_dropped(connection)
    assert request(path, {"type": "who"})


def test_a_users_rate_is_bounded(path):
    with wire.connect(str(path), 30) as connection:
        with suppress(ConnectionError):
            connection.sendall(wire.encode({"type": "quiet"}) * 20_000)
        assert is_dropped(connection)


def test_a_users_connections_are_bounded(path, monkeypatch):
    monkeypatch.setattr(local_socket, "MAX_CONNECTIONS_PER_USER", 3)
    with ExitStack() as stack:
        *_, last = (stack.enter_context(wire.connect(str(path), 30)) for _ in range(4))
        assert is_dropped(last)

    def answers():
        with suppress(Unavailable):
            return request(path, {"type": "who"})

    wait_for(answers)


def test_one_daemon_has_the_socket_and_a_stale_one_is_replaced(tmp_path):
    path = tmp_path / "probe.sock"
    os.mknod(path, 0o140600)
    with closing(LocalSocket(path, HANDLERS)):
        with pytest.raises(Unavailable, match="another daemon"):
            LocalSocket(path, {})
        assert request(path, {"type": "who"})


def test_a_job_cannot_send_a_trace_unasked(tmp_path, home):
    probes = Probes(threading.Event(), home)
    with closing(LocalSocket(tmp_path / "s", {"capture": probes.on_capture})), pytest.raises(NotFound):
        request(tmp_path / "s", {"type": "capture", "id": "guess"})
