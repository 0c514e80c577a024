"""Loads and calls the CUPTI library, and compiles metric sets. None of this needs a GPU.

cupti-python gives the parameter structs, which libcupti 12 shares. Its functions reach only libcupti 13, so
the calls go through ctypes.
"""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

from cupti import cupti

from .pm_metrics import SETS

_NEEDED = ("libnvperf_host.so", "libnvperf_target.so")
_PROCESS = ctypes.CDLL(None)  # finds the functions of whichever libcupti is loaded
_HOST_PARAMS_BEFORE_13_3 = 48


def load(libcupti: Path) -> None:
    """Load the libraries by full path and in order, or another CUDA install's libnvperf may answer instead."""
    for path in (*map(libcupti.with_name, _NEEDED), libcupti):
        ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    if not hasattr(_PROCESS, "cuptiPmSamplingEnable"):
        raise OSError(f"{libcupti} is older than 12.6, and has no PM sampling")


def call(function: str, **fields: Any) -> Any:
    """Call a function with its parameter struct, whose names follow from the function's, and return that."""
    params = getattr(cupti, f"{_camel_case(function)}Params")()
    params.struct_size = getattr(cupti, f"{function.upper()}_PARAMS_STRUCT_SIZE")
    for name, value in fields.items():
        setattr(params, name, ctypes.addressof(value) if isinstance(value, ctypes.Array) else value)
    try:
        invoke(function, params)
    except cupti.cuptiError as error:
        error.add_note(function)
        raise
    return params


def invoke(function: str, params: Any) -> None:
    """Call a function with a parameter struct that is already filled in."""
    call_c(function, ctypes.c_void_p(params.ptr))


def call_c(function: str, *arguments: Any) -> None:
    """Call a function of the loaded library with ctypes' arguments, and raise `cuptiError` if it fails."""
    if result := getattr(_PROCESS, f"cupti{_camel_case(function)}")(*arguments):
        raise cupti.cuptiError(result)


@cache
def _camel_case(function: str) -> str:
    return function.title().replace("_", "")


def status(error: cupti.cuptiError) -> int:
    """Return an error's `CUptiResult` number."""
    return vars(error)["status"]


class Config:
    """One metric set, compiled for one chip. CUPTI keeps pointers into `names` and `image`."""

    def __init__(self, chip: str, metric_set: str, availability: ctypes.Array | int = 0) -> None:
        self.metric_set = metric_set
        self.names = (ctypes.c_char_p * len(SETS[metric_set]))(*(name.encode() for name in SETS[metric_set]))
        self._numbers = (ctypes.c_double * len(self.names))()
        self._host = _new_host(chip, availability)  # metrics accumulate on a host, so each set gets its own
        try:
            self._host_call("config_add_metrics", pp_metric_names=self.names, num_metrics=len(self.names))
            size = self._host_call("get_config_image_size").config_image_size
            self.image = ctypes.create_string_buffer(size)
            image = {"p_config_image": self.image, "config_image_size": size}
            self._host_call("get_config_image", **image)
            self.passes = call("profiler_host_get_num_of_passes", **image).num_of_passes
        except cupti.cuptiError:
            self.close()
            raise

    def evaluate(self, data: ctypes.Array, index: int) -> list[float]:
        """Return each metric's value in one sample of a counter image."""
        self._host_call(
            "evaluate_to_gpu_values",
            p_counter_data_image=data,
            counter_data_image_size=len(data),
            range_index=index,
            pp_metric_names=self.names,
            num_metrics=len(self.names),
            p_metric_values=self._numbers,
        )
        return list(self._numbers)

    def close(self) -> None:
        self._host_call("deinitialize")

    def _host_call(self, function: str, **fields: Any) -> Any:
        return call(f"profiler_host_{function}", p_host_object=self._host, **fields)


def single_pass(chip: str, only: str = "", availability: ctypes.Array | int = 0) -> Config | None:
    """Compile the first metric set that this chip can count all at once."""
    for name in [only] if only else SETS:
        try:
            config = Config(chip, name, availability)
        except cupti.cuptiError as error:
            if status(error) == cupti.Result.ERROR_NOT_INITIALIZED:
                raise
            continue
        if config.passes == 1:
            return config
        config.close()
    return None


def _new_host(chip: str, availability: ctypes.Array | int) -> int:
    fields = {
        "profiler_type": cupti.ProfilerType.PM_SAMPLING,
        "p_chip_name": chip,
        "p_counter_availability_image": availability,
    }
    try:
        return call("profiler_host_initialize", **fields).p_host_object
    except cupti.cuptiError as error:
        if status(error) != cupti.Result.ERROR_INVALID_PARAMETER:
            raise
        return call("profiler_host_initialize", **fields, struct_size=_HOST_PARAMS_BEFORE_13_3).p_host_object
