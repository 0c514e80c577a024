"""Mail through real SMTP servers that demand TLS and a login."""

import logging
import ssl
import subprocess
from contextlib import ExitStack

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.notices_fixtures import Inbox
from warpwatch.api.notices.addresses import address_of
from warpwatch.core.errors import Unavailable
from warpwatch.core.settings import Settings

LOGIN = "gpus:hunter2%40%2F@"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    both = tmp_path_factory.mktemp("tls") / "both.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mail -addext subjectAltName=IP:127.0.0.1"
    both.write_bytes(subprocess.check_output([*request.split(), "-keyout", "-"], stderr=subprocess.DEVNULL))
    return both


@pytest.fixture
def send(certificate, monkeypatch):
    """`send(kind of server, start of the URL, more of its query)` gives the mails that arrived."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    kinds = {
        "plain": {},
        "starttls": {"tls_context": context, "require_starttls": True, "auth_required": True},
        "tls": {"ssl_context": context, "auth_require_tls": False},
    }

    def check_login(server, session, envelope, mechanism, given):
        return AuthResult(success=given == (b"gpus", b"hunter2@/"), handled=False)

    def to(kind, start, query=""):
        box = Inbox()
        place = {"hostname": "127.0.0.1", "port": box.port, "server_hostname": "localhost"}
        server = Controller(box, authenticator=check_login, **place, **kinds[kind])
        server.start()
        stack.callback(server.stop)
        url = box.url.replace("mailto://", start) + query
        address_of(Settings(notify=url), "u1", "").send("subject", "text")
        return box.mails

    with ExitStack() as stack:
        yield to


@pytest.mark.parametrize("kind, query", [("starttls", ""), ("tls", "&mode=ssl")])
def test_mail_goes_over_tls_with_a_login(send, kind, query):
    (mail,) = send(kind, f"mailtos://{LOGIN}", query)
    assert (mail.recipients, mail.text.strip()) == (["u1@example.com"], "text")


@pytest.mark.parametrize(
    "attempt, cause",
    [
        (("starttls", "mailtos://gpus:hunter2@"), "refused the login"),
        (("starttls", "mailto://"), "demands TLS or a login"),
        (("starttls", "mailtos://"), "demands TLS or a login"),
        (("starttls", f"mailtos://{LOGIN}", "&mode=ssl"), "does not begin with TLS"),
        (("plain", f"mailtos://{LOGIN}"), "does not offer TLS"),
    ],
)
def test_a_failure_names_its_cause_and_no_secret(send, attempt, cause, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.CRITICAL, "mail.log")  # the SMTP server's
    with pytest.raises(Unavailable, match=cause) as failure:
        send(*attempt)
    assert "hunter2" not in str(failure.value) + caplog.text


def test_an_unknown_authority_is_refused(send, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(Unavailable, match=r"not trusted.*SSL_CERT_FILE"):
        send("starttls", f"mailtos://{LOGIN}")
