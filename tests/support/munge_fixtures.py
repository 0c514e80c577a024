"""A real munged, with a key and a socket of the test's own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.waiting import wait_for


@pytest.fixture
def munged():
    """`munged()` starts one, with a new key, and gives its socket. Every user can reach it."""
    if not shutil.which("munged"):
        pytest.skip("install munge")

    def start():
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="munge", dir="/tmp")))
        folder.chmod(0o755)
        (folder / "key").write_bytes(os.urandom(128))
        (folder / "key").chmod(0o600)
        files = [
            f"--{name}={folder}/{name.partition('-')[0]}"
            for name in ("socket", "key-file", "pid-file", "seed-file")
        ]
        process = stack.enter_context(subprocess.Popen(["munged", "--foreground", *files]))
        stack.callback(process.terminate)
        wait_for((folder / "pid").exists)
        return folder / "socket"

    with ExitStack() as stack:
        yield start
