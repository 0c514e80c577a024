"""Names stay text, and secrets stay secret."""

import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.jobs import IDLE
from warpwatch.api.notices.addresses import address_of
from warpwatch.api.notices.rounds import check_settings
from warpwatch.core.errors import BadInput
from warpwatch.core.settings import Settings, load_settings

MAIL = "mailto://127.0.0.1:1?from=w@example.com&to={user}@example.com"


@pytest.fixture
def webhook():
    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append((self.path, self.rfile.read(int(self.headers["content-length"])).decode()))
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(self.path.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.posts, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


@given(st.text("ab1._-@,;&=/?#%+ :{}\n", min_size=1, max_size=8))
@example("a&cc=b")
@example("a%2Cb")
@example("a.b-c")
def test_a_name_changes_nothing_but_the_recipient(user):
    try:
        service = address_of(Settings(notify=MAIL), user, "").service
    except BadInput:
        assert not user.isalnum()
    else:
        assert [mailbox for _, mailbox in service.targets] == [f"{user}@example.com"]
        assert (service.smtp_host, service.port, service.cc, service.bcc) == ("127.0.0.1", 1, set(), set())


def test_a_users_address_wins_over_the_teams_and_that_over_the_pattern():
    settings = Settings(
        notify=MAIL,
        notify_users={"a b": MAIL.format(user="own"), "quiet": "off"},
        notify_teams={"t": MAIL.format(user="{team}-list")},
    )
    found = [
        address_of(settings, *owner).shown for owner in [("a b", "t"), ("u", "t"), ("u", "s"), ("", "s")]
    ]
    assert found == [f"{name}@example.com" for name in ("own", "t-list", "u", "s")]
    with pytest.raises(BadInput, match="turned off"):
        address_of(settings, "quiet", "t")


@pytest.mark.parametrize(
    "wrong",
    [
        {"notify": "nothing://hunter2"},
        {"notify": "json://{user}.example.com/hunter2"},
        {"notify": "json://127.0.0.1/hunter2/{name}"},
        {"notify": ["json://127.0.0.1/hunter2"]},
        {"notify_admin": "json://127.0.0.1/hunter2/{user}"},
        {"notify_users": {"u": "hunter2"}},
        {"stop": {"east": {"command": ["true"]}}},
    ],
)
def test_wrong_settings_are_refused_without_being_shown(wrong):
    with pytest.raises(BadInput, match="notify") as refusal:
        check_settings(load_settings(**wrong))
    assert "hunter2" not in str(refusal.value)


def test_a_webhook_gets_text_and_its_secret_goes_nowhere(notified, webhook, caplog):
    caplog.set_level(logging.INFO)
    notified.settings = {"notify": f"json://login:hunter2@127.0.0.1:{webhook.server_port}/hunter2/{{user}}"}
    notified.ran('<b>"{user}"</b> $(id)', IDLE, job="7; id")
    webhook.status = 500
    rows = notified.preview() + notified.notify()
    webhook.status = 200
    rows += notified.notify()
    assert [each.state for each in rows] == ["due", "pending", "sent"]
    assert "did not go" in caplog.text and "hunter2" not in caplog.text + repr(rows)
    path, body = webhook.posts[-1]
    message = json.loads(body)["message"]
    assert (
        path == "/hunter2/u1" and '(<b>"{user}"</b> $(id))' in message and "warpwatch job '7; id'" in message
    )


def test_a_name_mentions_nobody_in_a_chat(webhook):
    address = address_of(Settings(notify=f"mmost://127.0.0.1:{webhook.server_port}/token"), "u", "")
    address.send("subject", "@channel <!here> [text](https://example.com)")
    text = json.loads(webhook.posts[0][1])["text"]
    assert "channel" in text and not any(markup in text for markup in ("@channel", "<!", "]("))
