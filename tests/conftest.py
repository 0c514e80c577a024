import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

CORPUS = os.environ.get("WARPWATCH_CORPUS")
pytest_plugins = [
    f"tests.support.{path.stem}" for path in sorted(Path(__file__).parent.glob("support/*_fixtures.py"))
]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not Path("/dev/nvidiactl").exists():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test gets its own WARPWATCH_HOME and none of the machine's settings."""
    for name in [name for name in os.environ if name.startswith("WARPWATCH_")]:
        monkeypatch.delenv(name)
    path = tmp_path_factory.mktemp("h") / "home"  # short, since socket paths are limited
    monkeypatch.setenv("WARPWATCH_HOME", str(path))
    monkeypatch.setenv("WARPWATCH_CONFIG", os.devnull)
    return path


@pytest.fixture(scope="session")
def corpus():
    """The folder of real recordings and traces, which is too large for the repository."""
    if not CORPUS:
        pytest.skip("set WARPWATCH_CORPUS to the folder of real recordings and traces")
    return Path(CORPUS)


@pytest.fixture
def warpwatch():
    """Run the real command. It must succeed unless `check=False`."""

    def run(*arguments, check=True, env=None, **options):
        command = [sys.executable, "-m", "warpwatch.cli", *map(str, arguments)]
        result = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | (env or {}), **options
        )
        assert not check or result.returncode == 0, result.stderr
        return result

    return run
