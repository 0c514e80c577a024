import subprocess
import time

import pytest
import sqlalchemy as sa

from tests.support.batches import batch, send, use
from tests.support.waiting import wait_for
from warpwatch.api import access
from warpwatch.api.server import serving
from warpwatch.api.store.access import tables
from warpwatch.core.errors import BadInput, Forbidden, RateLimited, Unauthorized, Unavailable, WarpwatchError
from warpwatch.core.process.client import Client
from warpwatch.core.process.home import admin_token, new_secret
from warpwatch.core.settings import load_settings
from warpwatch.core.wire.access import Enrolment, NewToken, ServerInfo, Token, Tokens

READ, USER, HOST, ADMIN = {"viewer", "user"}, {"user"}, {"host"}, set()
ALLOWED = {
    "GET /server": {"viewer", "user", "host", "join"},
    "GET /workflows": READ,
    "GET /workflows/{name}": READ,
    "GET /comparisons/{name}": READ,
    "GET /jobs": READ,
    "GET /hosts": READ,
    "DELETE /hosts/{host}": ADMIN,
    "GET /waste": READ,
    "GET /report": READ,
    "GET /totals": READ,
    "GET /jobs/{id}": READ,
    "POST /notices": ADMIN,
    "GET /notices": USER,
    "GET /exemptions": USER,
    "POST /exemptions": USER,
    "DELETE /exemptions/{id}": USER,
    "GET /rules": READ,
    "PUT /rules": ADMIN,
    "GET /tokens": ADMIN,
    "POST /tokens": ADMIN,
    "DELETE /tokens/{id}": ADMIN,
    "POST /signin-links": READ,
    "GET /sessions": ADMIN,
    "DELETE /sessions": ADMIN,
    "DELETE /sessions/{id}": ADMIN,
    "POST /enrolments": {"join"},
    "POST /ingest": HOST,
    "GET /spans": HOST,
    "GET /claims": ADMIN,
    "GET /imports/unnamed": ADMIN,
    "POST /imports/names": ADMIN,
    "GET /heatmap": READ,
    "GET /names": READ,
    "GET /caches": READ,
    "GET /kernels": READ,
    "POST /traces": USER,
    "GET /traces": USER,
    "POST /traces/upload": USER,
    "GET /traces/{id}": USER,
    "PATCH /traces/{id}": USER,
    "DELETE /traces/{id}": USER,
    "GET /traces/{id}/captures/{number}/file": USER,
    "GET /traces/{id}/captures/{number}/timeline": USER,
    "POST /daemon/targets": HOST,
    "GET /daemon/orders": HOST,
    "POST /daemon/claims": HOST,
    "POST /daemon/captures/{id}/{number}/outcome": HOST,
    "PUT /daemon/captures/{id}/{number}/file": HOST,
}


def client_as(server, role, subject=""):
    return server.with_token(server.post("/tokens", NewToken, {"role": role, "subject": subject}).token)


def test_every_route_with_every_role(server):
    subjects = {"admin": "", "viewer": "", "join": "", "user": "u1", "host": "node1"}
    clients = {role: client_as(server, role, subject) for role, subject in subjects.items()}
    clients |= {"nobody": server.with_token(""), "stranger": server.with_token(new_secret("admin"))}
    paths = server.request("GET", "/openapi.json", prefix="").json()["paths"]
    admitted = {}
    for path, method in [(known, verb.upper()) for known in paths for verb in paths[known]]:
        roles = admitted[f"{method} {path.removeprefix('/api/v1')}"] = set()
        for role, client in clients.items():
            try:
                client.request(method, path.replace("{", "").replace("}", ""), content=b"?", prefix="")
            except (Unauthorized, Forbidden):
                continue
            except WarpwatchError:
                pass
            roles.add(role)
    assert admitted == {route: roles | {"admin"} for route, roles in ALLOWED.items()}
    clients["nobody"].ping()
    with pytest.raises(Unauthorized):
        clients["nobody"].request("GET", "/openapi.json", prefix="")


def test_a_host_sends_only_its_own_data(server):
    host = client_as(server, "host", "node1")
    assert send(host, batch(use("w"))).stored == 1
    with pytest.raises(Forbidden, match="not 'node2'"):
        send(host, batch(use("w")), batch(use("w"), host="node2"))


def test_tokens_are_hashed_and_revoked_on_every_server(database, server, store):
    token = server.post("/tokens", NewToken, {"role": "viewer", "name": "grafana"})
    with store.read() as connection:
        assert token.token[-20:] not in str(connection.execute(sa.select(tables.tokens)).all())
    with serving(load_settings(port=0)) as second:
        here, there = server.with_token(token.token), second.client(token.token)
        assert [client.get("/server", ServerInfo).caller.name for client in (here, there)] == ["grafana"] * 2
        server.call("DELETE", "/tokens/grafana", Token)
        assert refused(here)
        wait_for(lambda: refused(there))
    assert server.get("/tokens", Tokens).rows[0].revoked
    with pytest.raises(BadInput, match="needs --user"):
        client_as(server, "user")


def refused(client):
    try:
        return not client.get("/server", ServerInfo)
    except Unauthorized:
        return True


def test_a_join_token_enrols_each_host_once(database, server, monkeypatch):
    join = client_as(server, "join")
    first, second = (Enrolment("node1", new_secret("host")) for _ in range(2))
    assert join.post("/enrolments", Token, first) == join.post("/enrolments", Token, first)
    assert server.with_token(first.token).get("/server", ServerInfo).caller.subject == "node1"
    with pytest.raises(Forbidden, match="another daemon is enrolled"):
        join.post("/enrolments", Token, second)

    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    join.post("/enrolments", Token, second)
    wait_for(lambda: refused(server.with_token(first.token)))
    with pytest.raises(Forbidden, match="revoked"):
        join.post("/enrolments", Token, first)


def test_a_flood_is_limited_for_its_own_token_only(monkeypatch, request):
    monkeypatch.setattr(access, "REQUESTS_PER_S", 0.001)
    monkeypatch.setattr(access, "BURST", 3)
    server = request.getfixturevalue("server")
    viewer = client_as(server, "viewer")
    for _ in range(3):
        viewer.get("/server", ServerInfo)
    with pytest.raises(RateLimited, match="slow down"):
        viewer.get("/server", ServerInfo)
    assert server.get("/server", ServerInfo).caller.role == "admin"


def test_plain_http_beyond_loopback_is_refused_on_both_sides():
    with pytest.raises(BadInput, match="--tls-cert"), serving(load_settings(bind="0.0.0.0", port=0)):
        pass
    with pytest.raises(BadInput, match="WARPWATCH_ALLOW_PLAIN_HTTP"):
        Client.for_server(load_settings(server="http://fleet.invalid"), "token")
    assert Client.for_server(load_settings(server="http://fleet.invalid", allow_plain_http=True), "token")


def test_tls(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    settings = load_settings(port=0, tls_cert=str(cert), tls_key=str(key))
    with serving(settings) as address:
        token = admin_token(settings)
        assert address.url.startswith("https://")
        for client in (address.client(token), Client(address.url, token, ca_file=cert)):
            assert client.get("/server", ServerInfo).caller.role == "admin"
        with pytest.raises(Unavailable, match="WARPWATCH_CA_FILE"):
            Client(address.url, token).ping()
    with pytest.raises(BadInput, match="PEM"), serving(load_settings(port=0, tls_cert=str(key))):
        pass
