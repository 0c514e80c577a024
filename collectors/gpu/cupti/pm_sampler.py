"""PM sampling of one GPU, from `cuInit` to decoded samples."""

import ctypes
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from cuda.bindings import driver  # pyright: ignore[reportAttributeAccessIssue] (compiled, with no stubs)
from cupti import cupti

from ....core.records import Cause
from ..nvml import driver_version
from . import access
from .pm_library import call, single_pass, status
from .pm_messages import Decoded, Refused, SamplerSetup

# A decode drops the samples that its image cannot hold, and the buffer may be GPU memory that a job needs.
_SLOW_SIZES, _FAST_SIZES = (256, 16 << 20), (1024, 32 << 20)  # the image's samples, the buffer's bytes
_FIRST_RECORD_S = 3.0
_NO_RECORD_YET = (cupti.Result.ERROR_UNKNOWN, cupti.Result.ERROR_NOT_READY)
_SYSTEM_CLOCK_HZ = 1.4e9  # only sets the pace: samples carry their own times
_CYCLE_TRIGGERED = ("TU", "GA100")

_OVERFLOWED = "the sample buffer overflowed"
_BUSY = ("counters_busy", "another profiler or DCGM holds the counters; if it is dcgm-exporter, set dcgm_url")
_UNKNOWN = ("gpu_error", "`warpwatch selftest` tries the alternatives")
_VIRTUAL = ("unsupported", "not offered on a virtual GPU")
_STATUSES: dict[int, tuple[Cause, str]] = {
    7: _BUSY,
    8: ("gpu_error", _OVERFLOWED),
    15: ("unsupported", "this libcupti does not work with the driver; `warpwatch selftest` tries the others"),
    26: _BUSY,
    27: ("unsupported", "not offered on this GPU"),
    33: _VIRTUAL,
    39: _BUSY,
    40: _VIRTUAL,
    41: ("unsupported", "not offered under confidential computing"),
    43: ("unsupported", "not offered on MIG"),
}


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except cupti.cuptiError as error:
        cause, remedy = _STATUSES.get(status(error)) or _permission_or_unknown(status(error))
        raise Refused(f"{error.__notes__[0]} gave {error}", remedy, cause=cause) from error
    except RuntimeError as error:  # how cuda-bindings says that libcuda is missing or too old
        raise Refused(f"needs a CUDA driver: {error}", cause="unsupported") from error


def _permission_or_unknown(number: int) -> tuple[Cause, str]:
    """Give an error's cause and remedy. Restricted profiling can also show as an unknown error."""
    release = driver_version()
    if number == cupti.Result.ERROR_INSUFFICIENT_PRIVILEGES or not access.may_profile(release):
        return "no_permission", access.remedy(release)
    return _UNKNOWN


def _quietly(step: Callable[..., Any], *arguments: Any) -> None:
    """Run a step of cleaning up. Its failure must not hide the one that led to it."""
    with suppress(Refused, RuntimeError, cupti.cuptiError):
        step(*arguments)


def cuda(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a CUDA driver function, and return its first output or raise `Refused`."""
    result, *outputs = function(*arguments)
    if result:
        # Without the UVM module, CUDA cannot start though NVML works.
        remedy = (
            "run `nvidia-modprobe -u -c 0` as root" if function is driver.cuInit else "check `nvidia-smi`"
        )
        raise Refused(f"{function.__name__} gave {result.name}", remedy)
    return outputs[0] if outputs else None


def find_device(uuid: str) -> tuple[int, Any]:
    """Find a GPU's CUDA ordinal and device. CUPTI counts in those, which differ from NVML's indices."""
    cuda(driver.cuInit, 0)
    for ordinal in range(cuda(driver.cuDeviceGetCount)):
        device = cuda(driver.cuDeviceGet, ordinal)
        if f"GPU-{UUID(bytes=bytes(cuda(driver.cuDeviceGetUuid, device).bytes))}" == uuid:
            return ordinal, device
    raise Refused("CUDA does not list this GPU", cause="unsupported")


class PmSampler:
    """Samples one GPU from its creation until `close`."""

    def __init__(self, uuid: str, setup: SamplerSetup, context: bool) -> None:
        self._save_to = setup.save_image
        with _refusing(), ExitStack() as undo:
            self._undo = undo
            ordinal, device = find_device(uuid)
            self._context = self._retain_context(device) if context else None
            self._start(ordinal, setup)
            self._undo = undo.pop_all()

    def read(self) -> Iterator[Decoded]:
        """Yield everything that the GPU has recorded since the last call.

        After a decode that fills the image, later samples are stamped 0 whatever is done to it. So that
        raises `Refused`, after the image's own samples, for the sampler to be rebuilt.
        """
        with _refusing():
            self._enter_context()
            count, full = self._decode()
            for index in range(count):
                times = self._call("counter_data_get_sample_info", sample_index=index, **self._image_fields)
                yield times.start_timestamp, times.end_timestamp, self._config.evaluate(self._image, index)
            if count and self._save_to:
                Path(self._save_to).write_bytes(self._image)
                self._save_to = ""
            if full:
                raise Refused("the counter image filled up")
            self._clear_image()

    def close(self) -> None:
        """Stop sampling, and release the GPU.

        The profiler itself stays initialised, since other GPUs share it and a second end crashes.
        """
        _quietly(self._enter_context)
        self._undo.close()

    def _decode(self) -> tuple[int, bool]:
        """Move the GPU's records into the image. Return its count of complete samples, and whether it is full."""
        try:
            decoded = self._call("decode_data", **self._image_fields)
        except cupti.cuptiError as error:
            if status(error) in _NO_RECORD_YET and time.monotonic() - self._started_at < _FIRST_RECORD_S:
                return 0, False
            raise
        if decoded.overflow:
            raise Refused(_OVERFLOWED)
        count = call("pm_sampling_get_counter_data_info", **self._image_fields).num_completed_samples
        return count, decoded.decode_stop_reason == cupti.PmSamplingDecodeStopReason.COUNTER_DATA_FULL

    def _retain_context(self, device: Any) -> Any:
        if cuda(
            driver.cuDeviceGetAttribute, driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device
        ):
            raise Refused("a context would lock jobs out of this exclusive GPU", cause="unsupported")
        context = cuda(driver.cuDevicePrimaryCtxRetain, device)
        self._undo.callback(_quietly, cuda, driver.cuDevicePrimaryCtxRelease, device)
        return context

    def _enter_context(self) -> None:
        if self._context is not None:
            cuda(driver.cuCtxSetCurrent, self._context)

    def _start(self, ordinal: int, setup: SamplerSetup) -> None:
        self._enter_context()
        call("profiler_initialize")
        chip = call("device_get_chip_name", device_index=ordinal).p_chip_name
        self._availability = _availability(ordinal)
        config = single_pass(chip, setup.metric_set, self._availability)
        if not config:
            raise Refused(f"no metric set fits one pass on {chip}", cause="unsupported")
        self._config, self.metric_set = config, config.metric_set
        self._undo.callback(_quietly, config.close)
        self._object = call("pm_sampling_enable", device_index=ordinal).p_pm_sampling_object
        self._undo.callback(_quietly, self._call, "disable")
        samples, buffer_bytes = _FAST_SIZES if setup.fast else _SLOW_SIZES
        self._call(
            "set_config",
            p_config=config.image,
            config_size=len(config.image),
            hardware_buffer_size=buffer_bytes,
            # The other mode overwrites samples without a word, and Turing lacks it.
            hw_buffer_append_mode=cupti.PmSamplingHardwareBufferAppendMode.KEEP_OLDEST,
            **_trigger(chip, setup.interval_s),
        )
        sized = self._call(
            "get_counter_data_size",
            p_metric_names=config.names,
            num_metrics=len(config.names),
            max_samples=samples,
        )
        self._image = ctypes.create_string_buffer(sized.counter_data_size)
        self._image_fields = {
            "p_counter_data_image": self._image,
            "counter_data_image_size": len(self._image),
        }
        self._clear_image()
        self._call("start")
        self._started_at = time.monotonic()
        self._undo.callback(_quietly, self._stop)

    def _stop(self) -> None:
        self._call("stop")
        self._call("decode_data", **self._image_fields)

    def _clear_image(self) -> None:
        self._call(
            "counter_data_image_initialize", p_counter_data=self._image, counter_data_size=len(self._image)
        )

    def _call(self, function: str, **fields: Any) -> Any:
        return call(f"pm_sampling_{function}", p_pm_sampling_object=self._object, **fields)


def _availability(ordinal: int) -> ctypes.Array | int:
    """Ask which counters this very GPU offers. If it will not say, enabling gives the real reason."""
    function = "pm_sampling_get_counter_availability"
    try:
        size = call(function, device_index=ordinal).counter_availability_image_size
        image = ctypes.create_string_buffer(size)
        call(
            function,
            device_index=ordinal,
            counter_availability_image_size=size,
            p_counter_availability_image=image,
        )
    except cupti.cuptiError:
        return 0
    return image if size else 0


def _trigger(chip: str, interval_s: float) -> dict[str, int]:
    modes = cupti.PmSamplingTriggerMode
    if chip.upper().startswith(_CYCLE_TRIGGERED):
        cycles = 2 ** math.floor(math.log2(interval_s * _SYSTEM_CLOCK_HZ))
        return {"trigger_mode": modes.GPU_SYSCLK_INTERVAL, "sampling_interval": cycles}
    return {"trigger_mode": modes.GPU_TIME_INTERVAL, "sampling_interval": round(interval_s * 1e9)}
