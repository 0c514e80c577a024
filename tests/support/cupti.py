"""Where the real CUPTI is, and a simulated sampler to run the real child process around.

As a program: `python cupti.py FOLDER`. Each GPU does what the JSON file FOLDER/UUID says, and the
sampler appends what happens to it to FOLDER/events.
"""

import importlib.util
import json
import os
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]


def real_python():
    """An interpreter with cupti-python, which cannot share an environment with a CUDA build of torch."""
    separate = ROOT / ".venv-cupti/bin/python"
    return sys.executable if importlib.util.find_spec("cupti") else separate if separate.exists() else None


def real_command():
    """`real_python`, for use with a real libcuda. As root, that would create /dev/nvidiactl, and the tests
    would then take this machine for one with a GPU.
    """
    confined = os.geteuid() == 0 and not Path("/dev/nvidiactl").exists()
    return [*["setpriv", "--bounding-set=-mknod", "--inh-caps=-mknod"] * confined, real_python()]


def real_environment(cuda=13):
    """CUPTI's host API needs a libcuda, though no GPU. conda-forge's cuda-compat has driver 595's and 575's."""
    compat = ROOT / ".cache" / {13: "cuda-compat", 12: "cuda-compat-12"}[cuda] / "cuda-compat"
    if Path("/dev/nvidiactl").exists():
        return dict(os.environ)
    search = ":".join(filter(None, [str(compat), os.environ.get("LD_LIBRARY_PATH")]))
    return os.environ | {"LD_LIBRARY_PATH": search} if compat.exists() else None


class Simulation:
    """A test's side of the simulated samplers."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.command = [sys.executable, "-P", __file__, str(folder)]

    def set(self, uuid, **behaviour):
        """`sm_active`, `warps`; `refuse` (a cause), `hang`, `crash`, `overflow`, `silent`; and what
        happens without a context: `needs_context` (it is refused), `blind_alone` (it reads zeros).
        """
        (self.folder / "next").write_text(json.dumps(behaviour))
        (self.folder / "next").replace(self.folder / uuid)

    def events(self, uuid):
        path = self.folder / "events"
        lines = path.read_text().splitlines() if path.exists() else []
        return [line.split()[1] for line in lines if line.startswith(uuid)]


def _serve(folder):
    from warpwatch.collectors.gpu.cupti.pm_child import serve
    from warpwatch.collectors.gpu.cupti.pm_messages import Refused
    from warpwatch.collectors.gpu.cupti.pm_metrics import SETS

    class Sampler:
        def __init__(self, uuid, target, context):
            self.metric_set = target.metric_set or "plain_ipc"
            self.uuid, self.step, self.at = uuid, round(target.interval_s * 1e9), time.time_ns()
            self.note("context" if context else "open")
            gpu = self.behaviour()
            self.context = context
            if gpu.get("refuse") or (gpu.get("needs_context") and not context):
                raise Refused("simulated refusal", cause=gpu.get("refuse", "gpu_error"))

        def behaviour(self):
            path = folder / self.uuid
            return json.loads(path.read_text()) if path.exists() else {}

        def note(self, event):
            with open(folder / "events", "a") as events:
                events.write(f"{self.uuid} {event}\n")

        def read(self):
            while (gpu := self.behaviour()).get("hang"):
                time.sleep(0.05)
            if gpu.get("crash"):
                os._exit(139)
            if gpu.get("overflow"):
                Simulation(folder).set(self.uuid, **gpu | {"overflow": False})
                raise Refused("simulated overflow")
            if gpu.get("blind_alone") and not self.context:
                gpu = {}
            while self.at + self.step <= time.time_ns() and not gpu.get("silent"):
                self.at += self.step
                counts = [1000, 1000 * gpu.get("sm_active", 0), 1000 * gpu.get("warps", 0), 1500, 30, 25, 15]
                yield self.at - self.step, self.at, counts[: len(SETS[self.metric_set])]

        def close(self):
            self.note("close")

    serve(Sampler)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
