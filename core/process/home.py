"""The files in WARPWATCH_HOME through which commands, the daemon and the server find each other."""

import fcntl
import os
import secrets
import socket
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from ..errors import BadInput, Unavailable
from ..settings import Settings
from .client import Client
from .mounts import mount_of

ADMIN_TOKEN = "admin.token"
_ADDRESS = "server.json"
_LOCK_TRIES = 25


class Address(msgspec.Struct):
    """Where a server listens."""

    url: str
    fingerprint: str = ""  # of its certificate, which need not name this address
    machine: str = ""  # where it runs, if its home may be shared with others

    @property
    def is_here(self) -> bool:
        return self.machine in ("", socket.gethostname())

    def client(self, token: str) -> Client:
        return Client(self.url, token, fingerprint=self.fingerprint)


def new_secret(role: str) -> str:
    """Make a random token whose prefix shows its role."""
    return f"ww_{role}_{secrets.token_urlsafe(32)}"


def secret_file(path: Path, role: str) -> str:
    """Read a token, making it first if need be. Processes that start together agree on one."""
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(new_secret(role), file=draft, flush=True)
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    if not (secret := path.read_text().strip()):
        raise BadInput(f"{path} is empty", "remove it, and a new token is made")
    return secret


def admin_token(settings: Settings) -> str:
    """Return this home's admin token, making it first if need be."""
    return secret_file(settings.make_home() / ADMIN_TOKEN, "admin")


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    """Lock an open file without waiting, and say whether that worked."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def give_back(home: Path) -> None:
    """Hand what root made in another user's home to that user, so that their service can still start."""
    if os.geteuid() or not home.is_dir() or not (owner := home.stat()).st_uid:
        return
    for _, folders, files, parent in os.fwalk(home.resolve()):
        for name in (*folders, *files):
            # The home's user may swap a name for a link at any moment, so it is opened only once.
            with suppress(OSError), ExitStack() as stack:
                descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
                stack.callback(os.close, descriptor)
                found = os.fstat(descriptor)
                if not found.st_uid and (found.st_nlink == 1 or stat.S_ISDIR(found.st_mode)):
                    os.fchown(descriptor, owner.st_uid, owner.st_gid)


@contextmanager
def advertise(settings: Settings, address: Address) -> Iterator[None]:
    """Tell local commands where this server listens. The lock ends with the process, however it ends."""
    if mount_of(settings.home).is_network:
        address = msgspec.structs.replace(address, machine=socket.gethostname())
    with (settings.home / _ADDRESS).open("ab") as file:
        # A command that is looking for a server holds the lock for an instant.
        for _ in range(_LOCK_TRIES):
            if try_lock(file.fileno()):
                file.truncate(0)
                file.write(msgspec.json.encode(address))
                file.flush()
                break
            time.sleep(0.02)
        try:
            yield
        finally:
            give_back(settings.home)


def running_server(settings: Settings, *, for_person: bool = False) -> Client | None:
    """Return a client of the server that the settings name, or else of the one running from this home.

    A person who has no token may go by MUNGE. A daemon never does.
    """
    if settings.server:
        by_munge = for_person and settings.munge
        token = settings.token.strip()
        # The settings of a login node may name the service's home, which its users cannot read.
        if not token and (not by_munge or os.access(settings.home / ADMIN_TOKEN, os.R_OK)):
            token = _token_for_named_server(settings)
        return Client.for_server(settings, token, by_munge=by_munge)
    address = advertised(settings)
    if address and not address.is_here:
        # Its loopback port on this machine could be anybody's, and would get the admin token.
        raise Unavailable(
            f"the server of {settings.home} runs on {address.machine}",
            "run this there, reach it with WARPWATCH_SERVER and WARPWATCH_TOKEN, "
            "or set WARPWATCH_HOME to a folder on this machine",
        )
    return address.client(settings.token.strip() or admin_token(settings)) if address else None


def advertised(settings: Settings) -> Address | None:
    """Return the address of the server that runs from this home, or None if none does."""
    try:
        with (settings.home / _ADDRESS).open("rb") as file:
            ended = try_lock(file.fileno(), fcntl.LOCK_SH)
            return None if ended else msgspec.json.decode(file.read(), type=Address)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        return None
    except PermissionError as error:
        raise Unavailable(
            f"{settings.home} is another user's",
            "set WARPWATCH_HOME to a folder of yours, "
            "or reach their server with WARPWATCH_SERVER and WARPWATCH_TOKEN",
        ) from error


def _token_for_named_server(settings: Settings) -> str:
    """Give the admin token only if the named server is this home's own: another user could hold any other port."""
    address = advertised(settings)
    named = settings.server.rstrip("/").replace("//localhost:", "//127.0.0.1:")
    return admin_token(settings) if address and address.is_here and address.url == named else ""
