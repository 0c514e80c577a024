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
