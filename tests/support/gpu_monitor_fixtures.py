import time

import pytest


@pytest.fixture
def gpu_monitor(nvml):
    """Start a `GpuMonitor` on the stand-in, with its first interval open. `tick()` takes the next samples."""
    from warpwatch.collectors.gpu.gpm import SHORTEST_INTERVAL_S
    from warpwatch.collectors.gpu.monitor import GpuMonitor
    from warpwatch.core.settings import Settings

    class Monitor(GpuMonitor):
        def tick(self):
            time.sleep(SHORTEST_INTERVAL_S)
            return self.sample()

        def state(self, collector):
            return next((entry for entry in self.health() if entry.collector == collector), None)

    started = []

    def start(**settings):
        started.append(Monitor(Settings(**{"interval": 0.01} | settings)))
        started[-1].first = started[-1].sample()
        return started[-1]

    yield start
    nvml.recover_all()
    for monitor in started:
        monitor.close()


@pytest.fixture
def pm(tmp_path, monkeypatch):
    """Run the CUPTI child of monitors in this process around simulated samplers (tests/support/cupti.py)."""
    from tests.support.cupti import Simulation
    from warpwatch.collectors.gpu.cupti import pm_process

    (tmp_path / "pm").mkdir()
    simulation = Simulation(tmp_path / "pm")
    monkeypatch.setattr(pm_process, "COMMAND", simulation.command)
    monkeypatch.setattr(pm_process, "installed", lambda: True)
    return simulation
