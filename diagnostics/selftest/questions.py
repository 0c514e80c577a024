"""Experiments on what only a GPU can settle. Each answers in a line, and none decides the verdict."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from ...collectors.gpu.counters import Refusal
from ...collectors.gpu.cupti import pm_process
from ...collectors.gpu.cupti.pm_messages import Answer, SamplerSetup
from ...collectors.gpu.cupti.pm_process import Child
from ...collectors.gpu.nvml import driver_version
from ..calibration.cases import Figures, half
from .checks import measure
from .rig import NoCounters, Rig
from .verdict import wrong_figures

_NOBODY = 65534
_TRACED = 100  # kernels
_ONLY_PERFMON = ("setpriv", "--bounding-set=-all,+perfmon", "--inh-caps=-all")
# Everything is imported before the user changes, since that user may be unable to read this installation.
_READ_GPM = """
import os, sys, time
from warpwatch.collectors.gpu.monitor import GpuMonitor, Settings
settings, uuid, uid = Settings(source="gpm"), sys.argv[1], int(sys.argv[2])
os.setuid(uid)
monitor = GpuMonitor(settings)
for tick in range(200):
    [sample] = [sample for sample in monitor.sample() if sample.gpu.uuid == uuid]
    if tick == 1:
        print("yes" if not sample.cause else f"no: {monitor.refusal(uuid)}", flush=True)
    time.sleep(0.2)
"""


class Questions:
    """Runs the experiments, each while half the SMs hold 16 warps each in another process."""

    def __init__(self, rig: Rig, output: Path | None) -> None:
        self._rig, self._case = rig, half(rig.kernels.geometry)
        image = str(output.absolute() / "counter-image.bin") if output else ""
        self._setup = SamplerSetup(max_warps=rig.gpu.max_warps, save_image=image)
        self._arguments: list[str] = []  # the library, and the target, that were last seen to work

    def all(self, kill: bool) -> dict[str, Callable[[], str]]:
        """Return each question with the experiment that answers it."""
        return {
            "Which libcupti works with this driver?": self.library,
            "Does PM sampling see another process, and is cuInit enough?": self.context,
            "Do plain and realtime warps agree?": self.warps,
            "Does a trace keep its kernels beside PM sampling?": self.tracing,
            "What does a second sampler get?": self.second_sampler,
            "Is CAP_PERFMON enough for CUPTI?": self.perfmon,
            "Does GPM work without privileges?": self.unprivileged_gpm,
            "Does another reader skew GPM?": self.rival_reader,
            "Does a killed sampler leave the GPU changed?": self.kill
            if kill
            else lambda: "not tried: see --kill",
        }

    def library(self) -> str:
        """Try each installed libcupti until one gives values."""
        lines = []
        for library in pm_process.libraries(driver_version()):
            with self._child(str(library)) as child:
                answer = self._read(child, replace(self._setup, context="if_needed"))
            lines.append(f"{library.name}: {self._judge(answer)}")
            if answer.values:
                self._arguments = [str(library)]
                break
        return "; ".join(lines) or "none is installed"

    def context(self) -> str:
        """Sample without a CUDA context, then with one."""
        lines, rig = [], self._rig
        for context, label in (("never", "cuInit alone"), ("always", "with a context")):
            with self._child() as child:
                verdict = self._judge(self._read(child, replace(self._setup, context=context)))
                listed = len(rig.sample_of(rig.glance()).processes or ()) > 1
            lines.append(f"{label}: {verdict}{' (listed as a GPU process)' * listed}")
            if context == "never" and verdict != "right":
                self._setup = replace(self._setup, context="always")
        return "; ".join(lines)

    def warps(self) -> str:
        """Read both warp counters at 1, 10 and 100 ms."""
        lines = []
        with self._child() as child:
            for milliseconds in (1, 10, 100):
                setup = replace(self._setup, interval_s=milliseconds / 1000, save_image="")
                plain, realtime = (
                    self._judge(self._read(child, replace(setup, metric_set=name)))
                    for name in ("core", "realtime_core")
                )
                lines.append(f"{milliseconds} ms: plain {plain}, realtime {realtime}")
        return "; ".join(lines)

    def tracing(self) -> str:
        """Trace kernels in their own process, with another one sampling each millisecond and without."""
        kernels = self._rig.kernels
        with self._child() as child:
            alone = kernels.trace(_TRACED)
            if refusal := self._ask(child, replace(self._setup, interval_s=0.001, save_image="")).refusal:
                raise NoCounters(refusal.reason, refusal.remedy)
            beside = kernels.trace(_TRACED)
        verdict = "unknown" if not alone else "yes" if beside >= alone else "NO"
        return f"{verdict}: {beside} of {_TRACED} kernels were recorded beside it, and {alone} without it"

    def second_sampler(self) -> str:
        """Run two samplers at once."""
        with self._child() as first, self._child() as second:
            self._working(first)
            got = self._judge(self._read(second, self._setup))
            return f"{got}; the first then reads {self._judge(self._read(first, self._setup))}"

    def perfmon(self) -> str:
        """Sample with no capability but CAP_PERFMON."""
        if os.geteuid() or not shutil.which(_ONLY_PERFMON[0]):
            return "not tried: needs root and setpriv"
        with self._child(wrapper=_ONLY_PERFMON) as child:
            return self._judge(self._read(child, self._setup))

    def unprivileged_gpm(self) -> str:
        """Read GPM as a user other than root."""
        virtual = " hypervisor" in Path("/proc/cpuinfo").read_text()
        with self._gpm_reader(os.geteuid() or _NOBODY) as answer:
            return f"{answer} ({'in a virtual machine' if virtual else 'on bare metal'})"

    def rival_reader(self) -> str:
        """Read GPM while another process does too."""
        with self._rig.sampling("gpm") as sampler, self._gpm_reader(os.geteuid()):
            figures = measure(self._rig, sampler, self._case, [])
        return f"beside a reader at 5 Hz it reads {self._judge_figures(figures)}"

    def kill(self) -> str:
        """Kill a sampler, then time the GPU and sample it again."""
        before = self._speed()
        with self._child() as child:
            self._working(child)
            child.process.kill()
        after = self._speed()
        with self._child() as child:
            again = self._judge(self._read(child, self._setup))
        return f"compute runs at {after / before:.1%} of its earlier speed; a new sampler reads {again}"

    def _speed(self) -> float:
        kernels = self._rig.kernels
        kernels.begin("compute", self._rig.pace.load_s)
        return kernels.finish()

    @contextmanager
    def _child(self, *arguments: str, wrapper: Sequence[str] = ()) -> Iterator[Child]:
        if not pm_process.installed():
            raise NoCounters("needs warpwatch's `cupti` extra")
        if self._rig.gpu.parent or self._rig.settings.dcgm_url:
            raise NoCounters("CUPTI stays off MIG instances, and off counters that dcgm-exporter owns")
        self._rig.check_cupti_is_free()
        self._rig.kernels.hold(self._case)
        child = Child(*(arguments or self._arguments), wrapper=wrapper)
        try:
            yield child
        finally:
            child.stop(3)

    @contextmanager
    def _gpm_reader(self, uid: int) -> Iterator[str]:
        command = [sys.executable, "-P", "-c", _READ_GPM, self._rig.gpu.uuid, str(uid)]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as reader:
            assert reader.stdout
            try:
                yield reader.stdout.readline().strip() or "no: that user cannot open the GPU"
            finally:
                reader.terminate()

    def _read(self, child: Child, setup: SamplerSetup) -> Answer:
        """Take one reading. The first request starts the sampler, and the second collects."""
        answer = self._ask(child, setup)
        if answer.refusal:
            return answer
        time.sleep(max(self._rig.pace.window_s / 2, 3 * setup.interval_s))
        return self._ask(child, setup)

    def _ask(self, child: Child, setup: SamplerSetup) -> Answer:
        """Ask the sampler once. A failure is an answer too, so that the next alternative is still tried."""
        self._rig.check_time()
        if not child.awaited:
            child.ask({self._rig.gpu.uuid: setup})
            for answer in child.listen(self._rig.patience_s):
                return answer
        refusal = Refusal("gpu_error", f"the sampler {'crashed' if child.ended else 'hung'}")
        return Answer(uuid=self._rig.gpu.uuid, refusal=refusal)

    def _working(self, child: Child) -> None:
        if refusal := self._read(child, self._setup).refusal:
            raise NoCounters(refusal.reason, refusal.remedy)

    def _judge(self, answer: Answer) -> str:
        if answer.refusal:
            return f"refused ({answer.refusal.detail})"
        active, fill = answer.values.get("sm_active"), answer.values.get("sm_occupancy")
        return self._judge_figures(Figures.of(None, active, fill, self._setup.max_warps))

    def _judge_figures(self, figures: Figures) -> str:
        geometry = self._rig.kernels.geometry
        expected = self._case.expected(geometry)
        if figures.sm_efficiency is None or figures.active_warps is None:
            return "nothing"
        if not wrong_figures(expected, figures, geometry.max_warps):
            return "right"
        read = f"{figures.sm_efficiency:.1%} and {figures.active_warps:.1f} warps"
        return f"WRONG ({read}, not {expected.sm_efficiency:.1%} and {expected.active_warps:.1f})"
