import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from warpwatch.core.errors import BadInput, TooLarge, Unavailable
from warpwatch.core.settings import load_settings
from warpwatch.importers.prometheus import client
from warpwatch.importers.prometheus.client import Prometheus

NAMES = b'{"status":"success","data":["up"]}'


@pytest.fixture
def gateway(monkeypatch):
    """Gives each of its `answers` once, and keeps the `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers))
            status, body = server.answers.pop(0)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body)

    monkeypatch.setattr(client, "WAITS_S", (0, 0))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}/prometheus", []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def ask(url, **settings):
    return Prometheus(url, load_settings(**settings)).label_values("__name__", "up", 0, 1)


def test_it_sends_the_token_and_tenant_and_waits_while_the_server_is_busy(gateway):
    gateway.answers = [(429, b"too many outstanding requests"), (503, b""), (200, NAMES)]
    assert ask(f"{gateway.url}/api/v1/", prometheus_token="t0k", prometheus_tenant="ml") == ["up"]
    path, headers = gateway.requests[-1]
    assert path.startswith("/prometheus/api/v1/label/__name__/values?")
    assert (headers["Authorization"], headers["X-Scope-OrgID"]) == ("Bearer t0k", "ml")


@pytest.mark.parametrize(
    ("answers", "kind", "message"),
    [
        ([(200, b"<html>Sign in</html>")], Unavailable, "did not answer as Prometheus does"),
        ([(302, b"")], Unavailable, "302"),
        ([(503, b'{"error":"query timed out in expression evaluation"}')], TooLarge, "timed out"),
        ([(200, b" " * 2000)], TooLarge, "the answer is over"),
        ([(502, b"")] * 3, Unavailable, "try again later"),
    ],
)
def test_a_failure_is_named(gateway, monkeypatch, answers, kind, message):
    monkeypatch.setattr(client, "MOST_ANSWER_BYTES", 1000)
    gateway.answers = list(answers)
    with pytest.raises(kind, match=message):
        ask(gateway.url)
    assert len(gateway.requests) == len(answers)


def test_credentials_do_not_travel_in_the_clear():
    with pytest.raises(BadInput, match="plain HTTP"):
        Prometheus("http://prometheus.invalid", load_settings(prometheus_token="t0k"))
