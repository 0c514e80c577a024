"""The peer: Kineto's daemon mode, which dynolog drives. This plays dynolog's side of its socket."""

import os
import random
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path

_HEADER = struct.Struct("Q32s")
_ACTIVITIES = 2  # the bit of a request that asks for a trace's settings
TUNED = "ACTIVITIES_WARMUP_PERIOD_SECS=0"


def seconds_to_file(command, settings):
    """For each extra line of settings, the time from asking for 500 ms until the undiagnosed file exists."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.bind(f"{folder}/dynolog")
        server.settimeout(0.02)
        env = os.environ | {"KINETO_USE_DAEMON": "1", "KINETO_IPC_SOCKET_DIR": folder}
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
            try:
                _serve(server, "", lambda polled: polled)
                return [
                    _trace(server, Path(folder), f"{number}_", line) for number, line in enumerate(settings)
                ]
            finally:
                job.kill()


def _trace(server, folder, name, line):
    ask_at = time.monotonic() + random.uniform(2, 7)  # anywhere between the job's polls, 5 s apart
    _serve(server, "", lambda _: time.monotonic() > ask_at)
    config = f"ACTIVITIES_LOG_FILE={folder / name}.json\nACTIVITIES_DURATION_MSECS=500\n{line}"
    _serve(server, config, lambda _: any(folder.glob(f"{name}*.json")))
    return time.monotonic() - ask_at


def _serve(server, config, is_done):
    polled, deadline = False, time.monotonic() + 120
    while not is_done(polled):
        assert time.monotonic() < deadline, "Kineto did not answer"
        try:
            message, sender = server.recvfrom(65536)
        except TimeoutError:
            continue
        kind, reply = _HEADER.unpack_from(message)[1], b""
        if not kind.startswith(b"req"):
            reply = struct.pack("i", 1)
        elif struct.unpack_from("i", message, _HEADER.size)[0] & _ACTIVITIES:
            polled, reply, config = True, config.encode(), ""
        server.sendto(_HEADER.pack(len(reply), kind) + reply, sender)
