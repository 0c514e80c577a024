"""Runs where cupti-python is installed, and prints what the real library makes of our calls, as JSON.

`python real_cupti.py DRIVER_VERSION CHIP...`
"""

import ctypes
import json
import sys
from pathlib import Path
from types import SimpleNamespace

from cuda.bindings import driver
from cupti import cupti

from warpwatch.collectors.gpu.cupti import pm_library, pm_process, pm_sampler
from warpwatch.collectors.gpu.cupti.pm_messages import Refused, SamplerSetup

UUID = "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"
real_invoke = pm_library.invoke


def metric_sets(*chips):
    found = {}
    for chip in chips:
        config = pm_library.single_pass(chip)
        found[chip] = config and config.metric_set
    return found


def walk(chip, fail="", context=False, compute_mode=0, full=False):
    """One sampler's life. The host API and every struct are real; calls that need a GPU stop at `invoke`."""
    calls, decodes = [], iter([None, 2, 1])  # samples; there are no records at first
    outputs = {
        "device_get_chip_name": {"p_chip_name": chip},
        "pm_sampling_enable": {"p_pm_sampling_object": 99},
        "pm_sampling_get_counter_data_size": {"counter_data_size": 4096},
        "pm_sampling_counter_data_get_sample_info": {"start_timestamp": 5, "end_timestamp": 6},
    }

    def invoke(function, params):
        assert hasattr(library, "cupti" + function.title().replace("_", ""))
        names = [
            name for name in dir(params) if name.startswith(("sampling_", "trigger_", "device_", "p_pm_"))
        ]
        calls.append([function, {name: getattr(params, name) for name in ["struct_size", *names]}])
        if function == fail:
            raise cupti.cuptiError(cupti.Result.ERROR_HARDWARE_BUSY)
        if fail and function == "pm_sampling_disable":
            raise cupti.cuptiError(cupti.Result.ERROR_UNKNOWN)
        if function == "pm_sampling_decode_data":
            if (count := next(decodes, 0)) is None:
                raise cupti.cuptiError(cupti.Result.ERROR_UNKNOWN)
            outputs["pm_sampling_get_counter_data_info"] = {"num_completed_samples": count}
            reasons = cupti.PmSamplingDecodeStopReason
            params.decode_stop_reason = reasons.COUNTER_DATA_FULL if full else reasons.END_OF_RECORDS
        elif function == "profiler_host_evaluate_to_gpu_values":
            ctypes.c_double.from_address(params.p_metric_values).value = 1000 + params.range_index
        elif function.startswith("profiler_host"):
            real_invoke(function, params)
        for name, value in outputs.get(function, {}).items():
            setattr(params, name, value)

    def cuda(function, *arguments):
        calls.append([function.__name__, {}])
        if function is driver.cuDeviceGetUuid:
            return SimpleNamespace(bytes=bytes(range(16)) if arguments == (1,) else bytes(16))
        answers = {driver.cuDeviceGetCount: 2, driver.cuDeviceGetAttribute: compute_mode}
        return answers.get(function, arguments and arguments[0])

    pm_library.invoke, pm_sampler.cuda = invoke, cuda
    try:
        sampler = pm_sampler.PmSampler(UUID, SamplerSetup(max_warps=64), context)
    except Refused as refused:
        return {"calls": calls, "cause": refused.refusal.cause, "detail": refused.refusal.detail}
    samples, detail = [], ""
    try:
        for _ in range(3):
            for start, end, numbers in sampler.read():
                samples.append((start, end, numbers[0]))
    except Refused as refused:
        detail = refused.refusal.detail
    sampler.close()
    return {"calls": calls, "samples": samples, "detail": detail}


path = pm_process.libraries(sys.argv[1])[0]
pm_library.load(path)
library = ctypes.CDLL(path)
pm_sampler._FIRST_RECORD_S = 600
result = {
    "include": str(path.parents[1] / "include"),
    "sets": metric_sets(*sys.argv[2:]),
    "hopper": walk("GH100"),
    "a100": walk("GA100", context=True),
    "full": walk("GA100", full=True),
    "busy": walk("GH100", fail="pm_sampling_set_config"),
    "exclusive": walk("GH100", context=True, compute_mode=3),
}
mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
result["loaded"] = sorted(name for name in mapped if "libcupti" in name or "libnvperf" in name)
print(json.dumps(result))
