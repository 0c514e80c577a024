"""The real CUPTI library, as far as it goes without a GPU."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.cupti import real_command, real_environment, real_python
from tests.support.waiting import wait_for
from warpwatch.collectors.gpu.cupti import pm_process

pytestmark = pytest.mark.skipif(not real_python(), reason="needs the `cupti` extra, here or in .venv-cupti")
SETS = {
    "TU104": "turing",
    "GA100": "realtime_ipc",
    "GA102": "realtime_ipc",
    "AD102": "realtime_ipc",
    "GH100": "plain_ipc",
    "GB100": "plain_ipc",
    "GB202": "plain_ipc",
    "NO_SUCH_CHIP": None,
}


def environment(cuda):
    return real_environment(cuda) or pytest.skip(
        f"needs a driver, or conda-forge's cuda-compat {cuda} in .cache"
    )


def run_real(cuda, release):
    program = Path(__file__).with_name("real_cupti.py")
    return json.loads(
        subprocess.check_output([*real_command(), program, release, *SETS], env=environment(cuda))
    )


def names(walk):
    return [
        name.removeprefix("pm_sampling_") for name, _ in walk["calls"] if not name.startswith("profiler_host")
    ]


def check_library(real, cuda):
    """One wheel's libraries, and none of the other's."""
    paths = [Path(name) for name in real["loaded"]]
    assert [path.name for path in paths] == [
        f"libcupti.so.{cuda}",
        "libnvperf_host.so",
        "libnvperf_target.so",
    ]
    assert len({path.parent for path in paths}) == 1


def check_metric_sets(real, cuda):
    assert real["sets"] == SETS | ({"GB202": "realtime_ipc"} if cuda == 12 else {})


def check_a_full_image_ends_the_sampler(real):
    assert real["full"]["samples"] == [[5, 6, 1000], [5, 6, 1001]]
    assert (real["full"]["detail"], real["hopper"]["detail"]) == ("the counter image filled up", "")


def check_order_of_calls(real):
    decode = ["decode_data", "get_counter_data_info"]
    sample, clear = "counter_data_get_sample_info", "counter_data_image_initialize"
    assert names(real["hopper"]) == [
        *["cuInit", "cuDeviceGetCount", *["cuDeviceGet", "cuDeviceGetUuid"] * 2],
        *["profiler_initialize", "device_get_chip_name", *["get_counter_availability"] * 2],
        *["enable", "set_config", "get_counter_data_size", clear, "start"],
        *["decode_data", clear, *decode, sample, sample, clear, *decode, sample, clear],
        *["stop", "decode_data", "disable"],
    ]
    assert real["hopper"]["samples"] == [[5, 6, 1000], [5, 6, 1001], [5, 6, 1000]]
    assert real["hopper"]["calls"][-1][0] == "profiler_host_deinitialize"


def check_parameters(real):
    hopper, a100 = dict(real["hopper"]["calls"]), dict(real["a100"]["calls"])
    assert {fields["device_index"] for fields in hopper.values() if "device_index" in fields} == {1}
    assert {
        hopper[f"pm_sampling_{name}"]["p_pm_sampling_object"] for name in ("start", "stop", "disable")
    } == {99}
    configs = [calls["pm_sampling_set_config"] for calls in (hopper, a100)]
    assert [(c["trigger_mode"], c["sampling_interval"]) for c in configs] == [(1, 20_000_000), (0, 2**24)]


def check_clean_up(real):
    assert names(real["a100"])[-2:] == ["disable", "cuDevicePrimaryCtxRelease"]
    assert (real["busy"]["cause"], names(real["busy"])[-2:]) == ("counters_busy", ["set_config", "disable"])
    assert real["busy"]["detail"].startswith("pm_sampling_set_config gave ERROR_HARDWARE_BUSY")
    assert real["exclusive"]["cause"] == "unsupported"
    assert "cuDevicePrimaryCtxRetain" not in names(real["exclusive"])


def check_struct_sizes(real, folder):
    """Each size that we pass is what a C compiler makes of the library's own headers."""
    headers = ("cupti_pmsampling.h", "cupti_profiler_host.h", "cupti_profiler_target.h", "cupti_target.h")
    text = "".join(Path(real["include"], header).read_text() for header in headers)
    macros = {
        re.sub("_|cupti|params.*", "", m.lower()): m
        for m in re.findall(r"define (\w+_Params_STRUCT_SIZE)", text)
    }
    sizes = {name: fields["struct_size"] for name, fields in real["hopper"]["calls"] if fields}
    lines = [f"#include <{header}>" for header in headers]
    lines += [
        f'_Static_assert({macros[name.replace("_", "")]} == {size}, "{name}");'
        for name, size in sizes.items()
    ]
    (folder / "sizes.c").write_text("\n".join(lines))
    (folder / "cuda.h").write_text("typedef int CUdevice; typedef void *CUcontext;")
    (folder / "string").touch()  # CUPTI 12 includes this C++ header, and uses nothing of it
    subprocess.run(
        ["cc", "-fsyntax-only", "-I", folder, "-I", real["include"], folder / "sizes.c"], check=True
    )
    assert len(sizes) == 20


@pytest.mark.parametrize(("cuda", "release"), [(13, "580.95.05"), (12, "535.104.05")])
def test_our_calls_against_the_real_library(cuda, release, tmp_path):
    """One test, so that parallel workers do not each load the library."""
    real = run_real(cuda, release)
    check_library(real, cuda)
    check_a_full_image_ends_the_sampler(real)
    check_metric_sets(real, cuda)
    check_order_of_calls(real)
    check_parameters(real)
    check_clean_up(real)
    check_struct_sizes(real, tmp_path)


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="needs a machine without a driver")
@pytest.mark.parametrize(
    ("release", "libcuda", "told"),
    [
        ("580.95.05", None, "needs a CUDA driver"),
        ("470.256.02", None, "needs driver 525 or later"),
        ("575.57.08", 12, "cuInit gave CUDA_ERROR_NO_DEVICE"),  # as far as that driver's libcuda goes here
    ],
)
def test_the_real_child_says_why_it_cannot_sample(
    nvml, gpu_monitor, monkeypatch, tmp_path, release, libcuda, told
):
    nvml.release = release.encode()
    if libcuda:
        monkeypatch.setenv("LD_LIBRARY_PATH", environment(libcuda)["LD_LIBRARY_PATH"])
    monkeypatch.setattr(pm_process, "COMMAND", [*real_command(), *pm_process.COMMAND[1:]])
    monkeypatch.setattr(pm_process, "installed", lambda: True)
    monitor = gpu_monitor(source="cupti", host_root=tmp_path)
    wait_for(lambda: monitor.tick()[0].cause != "starting")
    assert told in monitor.state("counters").detail
    wait_for(lambda: monitor.tick() and not monitor._cupti.pids)  # its memory is not held for nothing
