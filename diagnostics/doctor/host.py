"""`doctor`'s checks of the GPUs and of what this process may see. None of them starts CUPTI."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from ...collectors.gpu.card import condition_name
from ...collectors.gpu.counters import FAULT_TICKS, Condition
from ...collectors.gpu.cupti import access, pm_process
from ...collectors.gpu.cupti.dcgm_watch import DcgmWatch
from ...collectors.gpu.gpm import SHORTEST_INTERVAL_S
from ...collectors.gpu.layout import REMAINDER
from ...collectors.gpu.monitor import GpuMonitor
from ...collectors.gpu.nvml import driver_version
from ...core.records import GpuSample
from ...core.settings import Settings
from .check import Check
from .dcgm import advise_on_dcgm

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # fixed by the kernel


def check_host(settings: Settings) -> Iterator[Check]:
    """Check the driver, libraries, each GPU's source, permission, PID namespace and other profilers."""
    with closing(GpuMonitor(settings, passive=True)) as monitor:
        samples = monitor.sample()
        for _ in range(FAULT_TICKS if samples else 0):  # long enough for a lasting fault to show
            time.sleep(2 * SHORTEST_INTERVAL_S)  # at the limit itself, two readings can be the same one
            samples = monitor.sample()
        driver, *others = monitor.conditions()
        gpus = [sample for sample in samples if not sample.gpu.uuid.endswith(REMAINDER)]
        waiting = {sample.gpu.uuid for sample in gpus if sample.source == "cupti"}
        refusals = {sample.gpu.uuid: monitor.refusal(sample.gpu.uuid) for sample in gpus}
    release = driver_version() if samples else ""
    if driver.state == "no_data":
        yield Check(
            "driver",
            "warning",
            driver.reason,
            "install NVIDIA's driver, unless this host only runs the server",
        )
    else:
        yield _check_of("driver", driver, f"{release}, " if release else "")
    yield _libraries(bool(waiting), release)
    troubles = {entry.collector: entry for entry in others if entry.collector not in ("counters", "sensors")}
    for sample in gpus:
        # A card that does not answer has no source, and gets only the line that says so.
        if sample.cause != "gpu_error" or condition_name(sample.gpu.index) not in troubles:
            yield _source(sample, refusals[sample.gpu.uuid], settings)
    yield from (_check_of(name.replace("gpu", "GPU "), entry) for name, entry in troubles.items())
    yield from (_check_of("sensors", entry) for entry in others if entry.collector == "sensors")
    if samples:
        yield _permission(bool(waiting), release)
        yield _pid_namespace(settings.host_root)
        yield _rivals(settings, bool(waiting))
        yield from _dcgm(settings, gpus)


def _check_of(name: str, condition: Condition, prefix: str = "") -> Check:
    state = "ok" if condition.state == "no_data" else condition.state
    return Check(name, state, prefix + condition.reason, condition.remedy)


def _libraries(needs_cupti: bool, release: str) -> Check:
    found = []
    for name in (
        "nvidia-ml-py",
        "cupti-python",
        "nvidia-cuda-cupti",
        "nvidia-cuda-cupti-cu12",
        "cuda-bindings",
    ):
        with suppress(PackageNotFoundError):
            found.append(f"{name} {version(name)}")
    detail = ", ".join(found)
    if not pm_process.installed():
        return Check(
            "libraries", "ok", f"{detail}; no `cupti` extra, which `selftest` and GPUs before Hopper need"
        )
    if usable := pm_process.libraries(release):
        return Check("libraries", "ok", f"{detail}; CUPTI sampling loads {usable[0].name}")
    why = pm_process.no_library(release)
    return Check("libraries", "failed" if needs_cupti else "warning", f"{detail}; {why.reason}", why.remedy)


def _source(sample: GpuSample, refusal: str, settings: Settings) -> Check:
    gpu = sample.gpu
    name = f"GPU {gpu.index}" + (f" instance {gpu.instance}" if gpu.parent else "")
    model = gpu.model or "unknown model"
    if sample.source == "cupti":
        return Check(name, "ok", f"{model}: source cupti, which only `warpwatch selftest` tries")
    if not sample.cause or settings.source == "nvml":
        return Check(name, "ok", f"{model}: source {sample.source}")
    state = "failed" if sample.cause == "gpu_error" else "warning"
    remedy = refusal or "run `warpwatch selftest`"
    return Check(
        name, state, f"{model}: no SM counters ({sample.cause}), so it ranks by utilisation alone", remedy
    )


def _permission(needed: bool, release: str) -> Check:
    if access.may_profile(release):
        return Check("profiling", "ok", "this process may read the performance counters")
    if not needed:
        return Check("profiling", "ok", "not permitted, but only traces' 1 ms counters would need it")
    detail = "this process may not read the performance counters"
    if access.takes_perfmon(release):
        detail += " (the systemd service may)"
    return Check("profiling", "failed", detail, access.remedy(release))


def _pid_namespace(host_root: Path) -> Check:
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink(host_root / "proc/self/ns/pid")
    if namespace == _HOST_PID_NAMESPACE:
        return Check("PID namespace", "ok", "the host's")
    detail = "not the host's, so jobs outside it go unattributed"
    return Check("PID namespace", "warning", detail, "run with `hostPID: true` or `--pid=host`")


def _rivals(settings: Settings, needs_cupti: bool) -> Check:
    running = access.ProgramFinder(
        settings.host_root / "proc", (*access.PROFILERS, *access.MONITORS)
    ).running()
    detail = ", ".join(f"{name} (pid {pid})" for pid, name in sorted(running.items()))
    if not running or not needs_cupti:
        return Check(
            "profilers", "ok", f"{detail}: no conflict with the sources in use" if running else "none runs"
        )
    remedy = "wait: sampling resumes by itself"
    if not set(running.values()) <= set(access.PROFILERS):
        remedy = "`source` is cupti, which can stop dcgm-exporter from starting: use auto, with dcgm_url"
    return Check("profilers", "warning", f"{detail} may hold the counters", remedy)


def _dcgm(settings: Settings, gpus: list[GpuSample]) -> Iterator[Check]:
    """Say how to get SM counters from DCGM, where it is present and some GPU is without them."""
    lacking = any(sample.cause in ("unsupported", "counters_busy") for sample in gpus)
    if not lacking or settings.source not in ("auto", "dcgm"):
        return
    if settings.dcgm_url:
        yield advise_on_dcgm(settings, "the exporter does not give SM counters for every GPU")
    elif evidence := DcgmWatch(settings, passive=True).evidence():
        yield advise_on_dcgm(settings, f"{evidence}, so warpwatch leaves the counters to it")
