import ctypes
import tempfile
from pathlib import Path

import pytest

from tests.support.nvml import StandIn, build


@pytest.fixture(scope="session")
def nvml_library():
    with tempfile.TemporaryDirectory(prefix="nvml") as folder:
        Path(folder).chmod(0o755)  # some tests sample as another user
        yield build(folder)


@pytest.fixture
def nvml(nvml_library, monkeypatch):
    """Simulated GPUs (tests/support/nvml.py), seen by this process and by every process it starts."""
    with tempfile.NamedTemporaryFile(dir=nvml_library.parent) as file:
        standin = StandIn.create(nvml_library, file.name)
        for name, value in standin.env.items():
            monkeypatch.setenv(name, value)
        # Once loaded, it also answers to its bare name, which is what pynvml asks for.
        assert ctypes.CDLL(nvml_library).standinSize() == ctypes.sizeof(standin)
        yield standin
        standin.recover_all()
