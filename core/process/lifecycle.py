"""Sets up a long-running command's logging and stop signals, and keeps systemd informed."""

import logging
import os
import signal
import socket
import threading
from contextlib import suppress

from ..settings import misspelt_variables
from ..text import printable


class _PlainText(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def begin() -> threading.Event:
    """Start logging, and return an event that is set when a signal asks the process to stop."""
    handler = logging.StreamHandler()
    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    handler.setFormatter(_PlainText(f"{stamp}%(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("warpwatch").setLevel(logging.INFO)
    for line in misspelt_variables():
        logging.warning(line)
    stop = threading.Event()
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    for number in (signal.SIGTERM, signal.SIGINT, *([] if under_nohup else [signal.SIGHUP])):
        # From another thread: the interrupted code may hold the event's own lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


def notify(state: str) -> None:
    """Send a line of the sd_notify protocol, if systemd started this process."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(
                state.encode(), socket.MSG_DONTWAIT, address.replace("@", "\0", address.startswith("@"))
            )


def allow_silence(seconds: float) -> None:
    """Lengthen systemd's watchdog, if it has one that would end a shorter silence."""
    limit_us = os.environ.get("WATCHDOG_USEC", "")
    if limit_us.isdecimal() and int(limit_us) < seconds * 1e6:
        notify(f"WATCHDOG_USEC={round(seconds * 1e6)}")
