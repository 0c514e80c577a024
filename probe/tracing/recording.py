"""One run of torch's profiler, started and stopped on the probe's thread."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from .. import wire
from ..descriptors import File
from ..unpatched import posix, time
from . import hooks, operators, teardown
from .guards import EXIT, OWN_PROFILER, Guards, Refusal
from .memory import MemoryWatch, trim_heap
from .profiler import Profiler, operators_recorded
from .sampler import StackSampler

GPU_MARGIN_S = 0.05  # the first kernels can be missed, and the last must finish
DEFAULT_STEPS = 2
DEFAULT_S = 1.0
POLL_S = 0.05
# The job pauses for about 4 us for each operator that torch exports, and for 11 us with its shapes.
MAX_OPERATORS = 70_000
MAX_OPERATORS_WITH_SHAPES = 24_000
WHOLE_STEP_FACTOR = 3  # a part of a step can mislead, so the first whole one may take this much more


class Recording:
    """Carries out one order from the daemon. Raises `Refusal` if the job cannot be traced as it asks.

    `tell` sends the daemon news of the recording, by the type of the message.
    """

    def __init__(self, guards: Guards, order: wire.Message, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._guards, self._torch, self._order = guards, guards.torch, order
        self._on_gpu = self._torch.cuda.is_initialized()
        self._steps = order.get("steps")
        if self._steps and not hooks.has_optimizer(self._torch):
            raise Refusal("the job has no torch optimizer whose steps could be counted", "use --duration")
        if not (self._steps or order.get("duration_s")) and hooks.has_optimizer(self._torch):
            self._steps = DEFAULT_STEPS
        self._limit_s = order["max_s"] if self._steps else order.get("duration_s") or DEFAULT_S
        self._clock = hooks.StepClock(self._steps, guards.wake_recorder)
        self._nvtx = hooks.NvtxMirror(self._torch.cuda.nvtx._nvtx)
        self._memory = MemoryWatch()
        self._sampler = StackSampler(guards.main_thread)
        self._notes: list[str] = []
        self.unfinished_operators: list[operators.Check] = []
        self._start_ns = self._end_ns = 0
        asks_for_more = (
            any(map(order.get, ("steps", "shapes", "stacks"))) or (order.get("duration_s") or 0) > DEFAULT_S
        )
        self._operators_before = None if asks_for_more else operators_recorded()  # None if they have no limit
        self._default_shapes = self._operators_before is not None and not guards.many_operators
        self._profiler = Profiler(
            self._torch,
            guards.importer,
            gpu=self._on_gpu,
            shapes=bool(order.get("shapes")) or self._default_shapes,
            stacks=bool(order.get("stacks")),
        )
        if not self._profiler.sees_operators:
            self._notes.append(
                f"torch {self._torch.__version__} gives only GPU activity: 2.7 adds the CPU's operators"
            )

    def run(self) -> File:
        """Record, and return Kineto's file, already unlinked. Call `free` afterwards, even if this fails."""
        self._check_teardown()
        scratch = _scratch_folder()
        positions = self._record()
        self.unfinished_operators[:] = positions.likely_checks()
        try:
            trace = self._export(scratch)
        except OSError:
            raise Refusal(f"torch could not write the trace in {scratch}", "make room there") from None
        if self._profiler.marks_unfinished:
            self.unfinished_operators[:] = positions.checks_for(operators.unfinished_threads(trace))
        return trace

    def free(self) -> None:
        """Release the memory that recording and exporting took."""
        self._profiler.free()
        trim_heap()

    def _export(self, scratch: str) -> File:
        folder = f"{scratch}/warpwatch-{posix.urandom(8).hex()}"
        posix.mkdir(folder, 0o700)
        try:
            self._profiler.export(f"{folder}/trace.json")
            return File(f"{folder}/trace.json")
        finally:
            for name in ("trace.json", "trace.json.tmp"):  # Kineto renames the one to the other
                with suppress(FileNotFoundError):
                    posix.unlink(f"{folder}/{name}")
            with suppress(OSError):
                posix.rmdir(folder)

    def _record(self) -> operators.ThreadPositions:
        self._profiler.start()
        try:
            self._describe_rank()
            with ExitStack() as watches:
                watches.enter_context(hooks.closing_annotations(self._torch))
                watches.enter_context(self._clock.watching(self._torch))
                watches.enter_context(self._nvtx.watching(self._torch.cuda.nvtx))
                watches.enter_context(self._sampler.running())
                self._wait()
            self._tell("stopping")
        finally:
            positions = self._stop()
        return positions

    def summary(self) -> wire.Message:
        """Describe the recorded window, steps and GPUs for the daemon."""
        cuda = self._torch.cuda
        devices = map(cuda.get_device_properties, range(cuda.device_count() if self._on_gpu else 0))
        return {
            "start_ns": self._start_ns,
            "end_ns": self._end_ns,
            "steps": self._steps if self._clock.enough else None,
            "pid": posix.getpid(),
            "devices": [str(getattr(device, "uuid", "")) for device in devices],
            "notes": self._notes,
        }

    def annotations(self) -> list[list[Any]]:
        """List steps and NVTX ranges as (name, thread, start, end), for the daemon to add to the timeline."""
        ends = self._clock.ends_ns
        steps = [
            [f"ProfilerStep#{n}", self._clock.thread, *times] for n, times in enumerate(zip(ends, ends[1:]))
        ]
        ranges = [
            [name, thread, start, end or max(start, self._end_ns)]
            for name, thread, start, end in self._nvtx.ranges
        ]
        return steps + ranges

    def calls(self) -> list[list[Any]]:
        """List the sampled Python calls, unless torch has recorded every call itself."""
        return [] if self._order.get("stacks") else self._sampler.calls()

    def _check_teardown(self) -> None:
        if not self._on_gpu:
            return
        teardown.complete(self._torch, self._guards.detaching)
        if self._guards.detaching:
            raise Refusal("CUPTI is still being detached after the last trace", "trace again in a minute")
        if teardown.asked_by_job():  # one that its own profiler left waiting would empty this trace
            teardown.complete_the_jobs(self._torch)
        hazard = teardown.hazard(self._torch, self._guards.uses_graphs)
        if hazard and not self._order.get("force"):
            raise Refusal(
                f"{hazard}, so CUPTI could not be detached after the trace",
                "add --force if the job may stay 10 to 20% slower until it ends",
            )

    def _describe_rank(self) -> None:
        distributed = self._torch.distributed
        if distributed.is_available() and distributed.is_initialized():
            info = {"rank": distributed.get_rank(), "world_size": distributed.get_world_size()}
            self._torch.autograd._add_metadata_json("distributedInfo", wire.to_json(info))

    def _wait(self) -> None:
        margin_s = GPU_MARGIN_S if self._on_gpu else 0
        self._sleep(margin_s)
        self._clock.restart()
        self._memory.restart()
        self._start_ns = time.time_ns()
        cut = self._watch(time.monotonic() + self._limit_s)
        self._end_ns = time.time_ns()
        if self._clock.enough:
            self._start_ns, self._end_ns = self._clock.ends_ns[0], self._clock.ends_ns[-1]
        elif cut:
            self._notes.append(f"the trace ended early because {cut}")
        elif self._steps:
            whole = max(len(self._clock.ends_ns) - 1, 0)
            self._notes.append(
                f"{whole} of {self._steps} steps fit in the {self._limit_s:g} s that a trace may take"
            )
        self._sleep(margin_s)

    def _watch(self, deadline: float) -> str:
        """Sample the job until the trace is complete. Returns the reason if it must end sooner."""
        cut, told, look_at = "", False, time.monotonic() + POLL_S
        while True:
            rest_s = self._sampler.sample()
            if self._sampler.waits_for_loader and not told:
                told = True
                self._tell("waits_for_loader")
            if (now := time.monotonic()) >= look_at:
                cut, look_at = self._memory.excess(), now + POLL_S
            if self._clock.enough:
                return ""
            if (cut := self._guards.interruption or cut or self._operator_excess()) or now >= deadline:
                return cut
            self._guards.wake.acquire(timeout=min(deadline - now, rest_s, POLL_S))

    def _operator_excess(self) -> str:
        """Say why the trace must end to keep the job's pause short, or return "" while it need not."""
        if self._operators_before is None:
            return ""
        limit = MAX_OPERATORS_WITH_SHAPES if self._default_shapes else MAX_OPERATORS
        if self._steps and len(self._clock.ends_ns) < 2:
            limit *= WHOLE_STEP_FACTOR
        if (operators_recorded() or 0) - self._operators_before < limit:
            return ""
        self._guards.many_operators = True
        more = (
            "the next leaves out their shapes, and holds more"
            if self._default_shapes
            else "--steps or a --duration over 1s gives more"
        )
        return f"exporting over {limit:,} operators would hold the job up: {more}"

    def _sleep(self, seconds: float) -> None:
        if seconds and not self._guards.interruption:
            time.sleep(seconds)

    def _stop(self) -> operators.ThreadPositions:
        self._profiler.stop_collecting()
        try:
            return operators.ThreadPositions(self._guards.main_thread)
        finally:
            if self._on_gpu:
                self._stop_and_detach()
            else:
                self._profiler.stop()

    def _stop_and_detach(self) -> None:
        guards = self._guards
        hazard = teardown.hazard(self._torch, guards.uses_graphs)
        # The job's profiler would attach CUPTI again. But if it sets the variable, it would first detach it.
        needed = guards.is_claimed_for(OWN_PROFILER) and not teardown.asked_by_job()
        wanted = not (hazard or needed or guards.is_claimed_for(EXIT))
        with teardown.detaching(self._torch, wanted) as guards.detaching:
            self._profiler.stop()
        if reason := hazard or (guards.detaching and "torch did not finish detaching it"):
            self._notes.append(f"CUPTI stays attached, since {reason}: the job may run slower until it ends")


def _scratch_folder() -> str:
    for folder in (os.environ.get("TMPDIR", ""), "/tmp", "/dev/shm"):
        if posix.access(folder, os.W_OK):
            return folder
    raise Refusal("the job has no folder where torch could write the trace", "give it a writable TMPDIR")
