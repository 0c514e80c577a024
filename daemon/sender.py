"""Enrols this host with the server, and sends it the spool in order, for as long as that takes."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ..core.errors import BadInput, Forbidden, Unauthorized, WarpwatchError
from ..core.process.backoff import Backoff
from ..core.process.client import Client
from ..core.process.home import secret_file
from ..core.settings import Settings
from ..core.wire.access import JOIN_PREFIX, Enrolment, Token
from ..core.wire.batch import Receipt, encode_upload
from .spool import Entry, Spool

BATCHES_PER_REQUEST = 200
BYTES_PER_REQUEST = 512 << 10  # small, to keep the daemon small
FIRST_RETRY_S, LONGEST_RETRY_S = 0.5, 15.0
TIMEOUT_S = 60.0
_TOKEN_REMEDY = "set WARPWATCH_TOKEN to one from `warpwatch token create --role join` on the server"

log = logging.getLogger(__name__)


def host_client(settings: Settings, given: Client) -> tuple[Client, Callable[[], None] | None]:
    """Return the client to send with, and the call that registers its token if it needs one.

    A join token is exchanged for this host's own. Any other is used as it is.
    """
    if not given.token.startswith(JOIN_PREFIX):
        return given, None
    # Named for the host, so that a clone of this machine makes its own.
    name = hashlib.sha256(settings.host.encode()).hexdigest()[:12]
    secret = secret_file(settings.make_home() / f"host-{name}.token", "host")

    def enrol() -> None:
        given.post("/enrolments", Token, Enrolment(settings.host, secret))

    return given.with_token(secret), enrol


class Sender:
    """Sends waiting batches from its own thread.

    `enrol`, if given, registers the client's token. It is called whenever the server does not know it.
    """

    def __init__(
        self, spool: Spool, client: Client, host: str, enrol: Callable[[], None] | None = None
    ) -> None:
        self._spool, self._client, self._host, self._enrol = spool, client, host, enrol
        self._due = threading.Event()
        self._closing = threading.Event()
        self._delay_s = 0.0
        self._problem = ""
        self._thread = threading.Thread(target=self._run, name="sender", daemon=True)
        self._thread.start()

    def send_soon(self, delay_s: float = 0.0) -> None:
        """Have everything that waits sent, starting in `delay_s`."""
        self._delay_s = delay_s
        self._due.set()

    def close(self, timeout_s: float) -> None:
        """Try once more. What is left stays spooled for the next start."""
        self._closing.set()
        self._due.set()
        self._thread.join(timeout_s)

    def _run(self) -> None:
        last = False
        while not last:
            self._due.wait()
            self._due.clear()
            last = self._closing.wait(self._delay_s)
            backoff = Backoff(FIRST_RETRY_S, LONGEST_RETRY_S)
            while not self._attempt() and not last:
                last = backoff.sleep(self._closing)

    def _attempt(self) -> bool:
        try:
            try:
                self._send_all()
            except Unauthorized:
                self._register()
                self._send_all()
        except Exception as error:
            if str(error) != self._problem:
                expected = isinstance(error, WarpwatchError)
                log.warning("batches stay spooled: %s", error, exc_info=not expected)
            self._problem = str(error)
            return False
        if self._problem:
            log.info("the server has every batch again")
        self._problem = ""
        return True

    def _register(self) -> None:
        with suppress(Unauthorized):
            if self._enrol:
                return self._enrol()
        raise Unauthorized(f"{self._client.url} does not accept the token", _TOKEN_REMEDY)

    def _send_all(self) -> None:
        while batches := self._spool.oldest(BATCHES_PER_REQUEST, BYTES_PER_REQUEST):
            self._send(batches)

    def _send(self, batches: list[tuple[Entry, bytes]]) -> bool:
        """Upload batches. Return False if the spool was rewound, so that these are no longer the oldest."""
        first = batches[0][0]
        upload = encode_upload(
            [body for _, body in batches], self._spool.acknowledged(first.host), time.time()
        )
        try:
            receipt = self._client.post("/ingest", Receipt, upload, timeout=TIMEOUT_S)
        except (BadInput, Forbidden) as error:
            if len(batches) > 1:
                half = len(batches) // 2
                return self._send(batches[:half]) and self._send(batches[half:])
            # A cloned image brings along the batches of the host that it was taken from.
            if isinstance(error, Forbidden) and first.host == self._host:
                remedy = "; ".join(filter(None, (error.remedy, _TOKEN_REMEDY)))
                raise Forbidden(error.reason, remedy) from error  # the batch is not at fault
            self._spool.reject(first, str(error))
            return True
        if receipt.rewind:
            log.warning(
                "the server lacks batches that it acknowledged, as after a restore: sending them again"
            )
            self._spool.rewind()
            return False
        for entry, _ in batches:
            self._spool.acknowledge(entry)
        return True
