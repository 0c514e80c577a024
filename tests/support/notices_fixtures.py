"""A real SMTP server on loopback, and a store with a clock for the rounds of notices."""

import email
import email.policy
import socket
import threading
import time

import pytest


class Inbox:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.mails, self.refusing = [], False
        self.url = f"mailto://127.0.0.1:{self.port}?from=warpwatch@example.com&to={{user}}@example.com"

    async def handle_DATA(self, server, session, envelope):
        if self.refusing:
            return "451 try again later"
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail.recipients, mail.text = envelope.rcpt_tos, mail.get_content().replace("\r\n", "\n")
        self.mails.append(mail)
        return "250 OK"

    def take(self):
        taken, self.mails = self.mails, []
        return taken


@pytest.fixture
def inbox(monkeypatch):
    """Gets the owners' notices. Ask for it before `server`."""
    from aiosmtpd.controller import Controller

    box = Inbox()
    controller = Controller(box, hostname="127.0.0.1", port=box.port, server_hostname="localhost")
    controller.start()
    monkeypatch.setenv("WARPWATCH_NOTIFY", box.url)
    yield box
    controller.stop()


class Fleet:
    """Stores jobs' minutes and sends notices, at a time that the test moves on."""

    def __init__(self, store):
        self.store, self.now, self.settings = store, int(time.time()) // 60 * 60 + 5, {}

    def add(self, *batches):
        from warpwatch.api.store.ingest import ingest
        from warpwatch.core.wire.batch import Upload

        ingest(self.store, [Upload(batches=list(batches))])

    def ran(self, workflow, *gpus, minutes=61, ago=0, host=None, share=1.0, source="gpm", **fields):
        """The GPUs' means over some minutes that ended `ago` minutes before now."""
        from msgspec.structs import replace

        from tests.support.batches import batch, use
        from warpwatch.core.wire.batch import Span

        at = self.now // 60 * 60 - (minutes + ago) * 60
        own = {name: fields.pop(name) for name in ("origin", "status", "coarse") if name in fields}
        owner = {"user": "u1", "job": workflow} | fields
        uses = [
            use(workflow, minutes, at=at, gpu=str(n), share=share, **means, **owner)
            for n, means in enumerate(gpus)
        ]
        made = batch(
            *((replace(charge, source=source), *rest) for charge, *rest in uses),
            host=host or f"h-{owner['job'] or workflow}",
            **own,
        )
        if made.origin in ("imported", "replayed"):
            made.mark = None
            made.spans = [Span(str(n), at * 1000, (at + minutes * 60) * 1000) for n in range(len(gpus))]
        self.add(made)

    def _settings(self):
        from warpwatch.core.settings import load_settings

        return load_settings(**self.settings)

    def notify(self, asked=True):
        from warpwatch.api.notices.rounds import send_due

        return send_due(self.store, self._settings(), threading.Event(), asked=asked).rows

    def preview(self):
        from warpwatch.api.notices.rounds import preview

        return preview(self.store, self._settings()).rows

    def set_rules(self, **rules):
        import msgspec

        from warpwatch.api.store.usage.labels import set_rules
        from warpwatch.core.rules import Rules

        set_rules(self.store, msgspec.convert(rules, Rules))


@pytest.fixture
def notified(inbox, store, monkeypatch):
    fleet = Fleet(store)
    monkeypatch.setattr(time, "time", lambda: fleet.now)
    return fleet
