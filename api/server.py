"""Runs the HTTP server, on a thread of its own."""

import hashlib
import re
import resource
import socket
import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import uvicorn
from fastapi import APIRouter

from ..core.errors import BadInput, Unavailable
from ..core.process.client import is_loopback
from ..core.process.home import Address
from ..core.settings import Settings
from .app import create_app
from .chores.runner import Chore
from .chores.schedule import PER_SERVER_CHORES
from .services import Services
from .store.db.database import Store, database_url
from .writer import Writer

KEEP_ALIVE_S = 75  # longer than a flush, so that a daemon needs one TLS handshake
SHUTDOWN_S = 2
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.settled = threading.Event()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        try:
            await super().startup(sockets)
        finally:
            self.settled.set()


@contextmanager
def serving(
    settings: Settings,
    pages: Sequence[APIRouter] = (),
    *,
    chores: Sequence[Chore] = PER_SERVER_CHORES,
    writer: Writer | None = None,
    quiet: bool = False,
    create: bool = True,
) -> Iterator[Address]:
    """Serve the API and `pages` until the block ends. The address is the one to use on this host.

    `writer` replaces the one that stores uploads. Without `create`, a missing database is an error.
    """
    fingerprint = _check_transport(settings)
    settings.make_home()
    with (
        closing(_listen(settings)) as listener,
        closing(Store(database_url(settings), create=create)) as store,
    ):
        services = Services(settings, store, writer)
        config = uvicorn.Config(
            create_app(services, pages, chores),
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            log_config=None,
            log_level="critical" if quiet else "warning",
            access_log=False,  # a sign-in link holds a secret
            server_header=False,
            ws="none",
            lifespan="on",
            backlog=4096,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=SHUTDOWN_S,
        )
        config.load()
        server = _Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="api", daemon=True)
        thread.start()
        server.settled.wait()
        if not server.started:
            raise Unavailable("the server did not start", "its log says why")
        try:
            host = _ANY_ADDRESS.get(settings.bind, settings.bind)
            authority = f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
            yield Address(f"{'https' if fingerprint else 'http'}://{authority}", fingerprint)
        finally:
            services.stopping.set()
            server.should_exit = True
            thread.join(SHUTDOWN_S + 5)


def _check_transport(settings: Settings) -> str:
    """Return the certificate's fingerprint, or "" for plain HTTP where that is safe."""
    if settings.tls_cert is None:
        if settings.tls_key or not (is_loopback(settings.bind) or settings.allow_plain_http):
            raise BadInput(
                f"plain HTTP on {settings.bind} would expose tokens",
                "give --tls-cert and --tls-key, "
                "or --allow-plain-http if a proxy or private network protects it",
            )
        return ""
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
            settings.tls_cert, settings.tls_key, password=""
        )
        first = re.findall(f"(?s){ssl.PEM_HEADER}.*?{ssl.PEM_FOOTER}", settings.tls_cert.read_text())[0]
    except OSError as error:
        files = f"{settings.tls_cert} and {settings.tls_key or 'its key'}"
        raise BadInput(
            f"cannot use {files} for TLS ({error.strerror})", "give a PEM certificate and its key"
        ) from error
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(first)).hexdigest()


def _listen(settings: Settings) -> socket.socket:
    # Every host of the fleet keeps connections open.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    family = socket.AF_INET6 if ":" in settings.bind else socket.AF_INET
    try:
        listener = socket.create_server((settings.bind, settings.port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise Unavailable(
            f"cannot listen on {settings.bind} port {settings.port} ({cause})",
            "choose another with --port or --bind",
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # accepted connections inherit it
    return listener
