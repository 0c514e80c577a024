"""Makes and checks MUNGE credentials, with which a cluster's machines vouch for their users."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_uint32, c_void_p
from functools import cache
from pathlib import Path

from ..errors import Unauthorized, Unavailable

SCHEME = "MUNGE"  # of the Authorization header
_PURPOSE = b"warpwatch"  # the payload, so that a credential for Slurm is none for us
# From munge.h.
_OPTION_SOCKET = 8
_ERROR_SOCKET, _ERROR_TIMEOUT = 6, 7
_ERRORS_OF_TIME = (15, 16)  # expired, and from the future


def encode(socket: Path | None) -> str:
    """Return a credential for this process's user. It is good for one request."""
    credential = c_char_p()
    with _context(socket) as (library, context):
        if library.munge_encode(byref(credential), context, _PURPOSE, len(_PURPOSE)):
            raise _no_munged(library, context)
    text = (credential.value or b"").decode()
    library.free(credential)
    return text


def decode(credential: str, socket: Path | None) -> int:
    """Use up a credential, and return the id of the user who made it."""
    payload, length, uid = c_void_p(), c_int(), c_uint32()
    with _context(socket) as (library, context):
        code = library.munge_decode(
            credential.encode(), context, byref(payload), byref(length), byref(uid), None
        )
        purpose = ctypes.string_at(payload, length.value) if payload else b""
        library.free(payload)
        if code in (_ERROR_SOCKET, _ERROR_TIMEOUT):
            raise _no_munged(library, context)
    if code:
        remedy = (
            "compare the two machines' clocks"
            if code in _ERRORS_OF_TIME
            else "both machines need the same MUNGE key"
        )
        cause = library.munge_strerror(code).decode().lower()
        raise Unauthorized(f"the server refuses the MUNGE credential ({cause})", remedy)
    if purpose != _PURPOSE:
        raise Unauthorized("the MUNGE credential is not for warpwatch", "make it with `munge -s warpwatch`")
    return uid.value


def _no_munged(library: ctypes.CDLL, context: c_void_p) -> Unavailable:
    cause = (library.munge_ctx_strerror(context) or b"").decode(errors="replace")
    return Unavailable(
        f"munged on {os.uname().nodename} does not answer ({cause})",
        "start it, name its socket in munge_socket, or use a token",
    )


@contextmanager
def _context(socket: Path | None) -> Iterator[tuple[ctypes.CDLL, c_void_p]]:
    library = load_library()
    context = c_void_p(library.munge_ctx_create())
    try:
        if socket:
            library.munge_ctx_set(context, _OPTION_SOCKET, bytes(socket))
        yield library, context
    finally:
        library.munge_ctx_destroy(context)


@cache
def load_library() -> ctypes.CDLL:
    """Load libmunge, which every machine with Slurm has."""
    try:
        library = ctypes.CDLL("libmunge.so.2")
    except OSError as error:
        raise Unavailable(
            "`munge` is set, but this machine has no libmunge.so.2",
            "install MUNGE, or set WARPWATCH_MUNGE=false",
        ) from error
    library.munge_ctx_create.restype = c_void_p
    library.munge_strerror.restype = library.munge_ctx_strerror.restype = c_char_p
    return library
