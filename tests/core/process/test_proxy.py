import os
import shutil
import socket
import subprocess

import pytest

from tests.support.batches import batch, send, use
from tests.support.waiting import wait_for
from warpwatch.api.server import serving
from warpwatch.core.errors import BadInput, Unavailable
from warpwatch.core.process.client import Client, proxy_for
from warpwatch.core.process.home import admin_token
from warpwatch.core.settings import load_settings

HOST = "127.1"  # this machine, in a spelling that the client does not exempt from the proxy


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def proxy(tmp_path):
    """A real proxy's address and log. It wants a password."""
    if not shutil.which("tinyproxy"):
        pytest.skip("install tinyproxy")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config, log = tmp_path / "proxy.conf", tmp_path / "proxy.log"
    config.write_text(
        f'Listen 127.0.0.1\nPort {port}\nBasicAuth user1 pass-1\nLogFile "{log}"\nLogLevel Info\n'
    )
    with subprocess.Popen(["tinyproxy", "-d", "-c", config]) as process:
        try:
            wait_for(lambda: log.exists() and "Accepting connections" in log.read_text())
            yield f"127.0.0.1:{port}", log
        finally:
            process.kill()


@pytest.mark.parametrize("scheme", ["https", "http"])
def test_a_host_reports_through_a_proxy(scheme, proxy, tmp_path, monkeypatch):
    (address, log), cert, key = proxy, str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")
    request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -out {cert} -keyout {key}"
    names = f"subjectAltName=DNS:{HOST},IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-addext", names], check=True, capture_output=True)
    settings = load_settings(port=0, **({"tls_cert": cert, "tls_key": key} if scheme == "https" else {}))
    with serving(settings) as served:
        url = served.url.replace("127.0.0.1", HOST)

        def client(password):
            monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"http://user1:{password}@{address}")
            remote = load_settings(server=url, ca_file=cert, allow_plain_http=True)
            return Client.for_server(remote, admin_token(settings))

        assert send(client("pass%2D1"), batch(use("w"))).stored == 1
        assert ("CONNECT 127.1:" if scheme == "https" else f"POST {url}") in log.read_text()
        with pytest.raises(Unavailable, match="proxy") as refusal:
            client("wrong-password").ping()
        assert "wrong-password" not in str(refusal.value)


def test_which_servers_are_reached_directly(monkeypatch):
    assert proxy_for("https://fleet.test") is None
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", ".inside.test, 10.0.0.0/8")
    for host in ("localhost:1", "127.0.0.1", "[::1]:2", "fleet.inside.test:8642", "10.1.2.3:8642"):
        assert proxy_for(f"https://{host}") is None
    assert proxy_for("http://fleet.test") is None
    assert (
        proxy_for("https://fleet.test").url == proxy_for("https://11.0.0.1").url == "http://proxy.test:3128"
    )
    monkeypatch.setenv("https_proxy", "socks5://user1:secret@proxy.test")
    with pytest.raises(BadInput, match=r"^https_proxy does not name an HTTP proxy"):
        proxy_for("https://fleet.test")
