"""How the client quotes names and rebuilds a server's errors."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from urllib3.util import parse_url

from warpwatch.core.errors import BadInput, NotFound, Unavailable, WarpwatchError
from warpwatch.core.process.client import Client, path_segment


@given(st.sampled_from([".", "..", "a/../b", "%2E", "?#"]) | st.text(min_size=1))
def test_any_name_stays_one_segment(name):
    _, parent, segment = parse_url(f"http://localhost/parent/{path_segment(name)}").path.split("/")
    assert (parent, unquote(segment)) == ("parent", name)


def test_an_empty_name_does_not_reach_the_parent_path():
    with pytest.raises(BadInput, match="empty"):
        path_segment("")


def refusal(body):
    """The error that the client raises when a server answers 404 with this body."""

    class Refuse(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Refuse) as server, pytest.raises(WarpwatchError) as refused:
        threading.Thread(target=server.handle_request, daemon=True).start()
        Client(f"http://127.0.0.1:{server.server_port}", "token").ping()
    return refused.value


@pytest.mark.parametrize(
    ("fields", "reason", "remedy"),
    [
        ({"reason": "no 'a: b'", "remedy": "try c: d"}, "no 'a: b'", "try c: d"),
        ({"reason": "no 'a: b'", "remedy": None}, "no 'a: b'", ""),
        ({}, "no 'a: b': try c: d", ""),  # as release 0.1.0 answers
    ],
)
def test_an_error_is_rebuilt_from_its_fields_or_else_its_detail(fields, reason, remedy):
    error = refusal({"detail": "no 'a: b': try c: d", **fields})
    assert (type(error), error.reason, error.remedy) == (NotFound, reason, remedy)


@pytest.mark.parametrize("body", ["Not Found", {"reason": "no route"}])
def test_a_proxys_refusal_is_not_taken_for_the_servers(body):
    error = refusal(body)
    assert (type(error), error.remedy) == (Unavailable, "check the URL and any proxy")
