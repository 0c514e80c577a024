"""Copies of the built-in modules that the probe uses, out of reach of whatever the job patches.

gevent, eventlet, freezegun, pyfakefs and mocks replace attributes of modules, and would otherwise run on
the probe's behalf. The copies are made as Python starts, and are not modules, so nothing looks into them.
"""

import sys

TYPE_CHECKING = False  # importing typing would cost more than all the rest


def _copy(name: str) -> object:
    members = dict(vars(__import__(name)))
    # A script that imports the probe itself may have patched first. Both libraries keep the originals.
    members.update(getattr(sys.modules.get("gevent.monkey"), "saved", {}).get(name, {}))
    if eventlet := sys.modules.get(f"__original_module_{name}"):
        members.update(vars(eventlet))
    return type(sys.implementation)(**members)  # a SimpleNamespace


if TYPE_CHECKING:
    import _thread as thread
    import os as posix
    import signal
    import time
else:
    posix, signal, thread, time = map(_copy, ("posix", "_signal", "_thread", "time"))

__all__ = ["posix", "signal", "thread", "time"]
