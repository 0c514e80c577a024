import os
import re
import shutil
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.cupti import ROOT, real_command, real_environment, real_python
from tests.support.waiting import wait_for
from warpwatch.core.errors import Unavailable
from warpwatch.diagnostics.calibration import cases, launcher

PTX = Path(cases.__file__).with_name("kernels.ptx")
PTXAS = shutil.which("ptxas") or next(
    ROOT.glob(".venv-cupti/lib/*/site-packages/nvidia/cu13/bin/ptxas"), None
)
needs_bindings = pytest.mark.skipif(
    not real_python(), reason="needs the `cupti` extra, here or in .venv-cupti"
)


@pytest.mark.skipif(not PTXAS, reason="needs ptxas from CUDA 13: pip install nvidia-cuda-nvcc")
@pytest.mark.parametrize("architecture", [75, 80, 86, 87, 89, 90, 100, 103, 110, 120])
def test_the_ptx_assembles_and_leaves_room_for_full_occupancy(architecture):
    command = [PTXAS, "-v", "--warning-as-error", f"-arch=sm_{architecture}", "-o", os.devnull, PTX]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    registers = [int(count) for count in re.findall(r"Used (\d+) registers", log)]
    assert len(registers) == 3
    assert max(registers) <= 32  # 65,536 registers over 2,048 threads


@pytest.fixture
def real_runner(monkeypatch):
    monkeypatch.setattr(launcher, "COMMAND", [real_python(), *launcher.COMMAND[1:]])


@pytest.fixture
def cuda(tmp_path, monkeypatch):
    source = ROOT / "tests/support/cuda_standin.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "libcuda.so.1", source, "-ldl"], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))


@needs_bindings
def test_the_runner_launches_what_each_case_says_through_the_real_bindings(real_runner, cuda, capfd):
    kernels = launcher.Launcher("GPU-any")
    assert kernels.geometry == cases.Geometry(132, 64)
    launches = []
    for case in cases.cases(kernels.geometry)[1:]:
        kernels.hold(cases.IDLE)
        capfd.readouterr()
        kernels.hold(case)
        launches.append(wait_for(lambda: capfd.readouterr().err).splitlines()[0])
    assert launches == [
        "spin 1 1 232448 50000000 0",
        "spin 132 32 232448 50000000 0",
        "spin 66 512 232448 50000000 0",
        "spin 1056 256 0 50000000 0",
        "spin 1056 256 0 5000000 0",
    ]
    for load, launch in zip(
        launcher.LOADS,
        [f"multiply 1056 256 0 {2**40} 40000", f"copy 1056 256 0 {2**40} {2**29}", "spin 1 1 0 0 0"],
        strict=True,
    ):
        began = time.monotonic()
        kernels.begin(load, 0.02)
        assert kernels.finish() > 1 / (time.monotonic() - began)
        assert capfd.readouterr().err.splitlines()[-1] == launch
    with pytest.raises(Unavailable, match="holds 8 blocks of this case, not 9"):
        kernels.hold(cases.Case("too many", 1, 9, 256))
    kernels.close()
    assert kernels.process.returncode == 0


@needs_bindings
@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="needs a machine without a driver")
def test_tracing_that_cupti_refuses_leaves_the_runner_working(real_runner, cuda):
    with closing(launcher.Launcher("GPU-any")) as kernels:
        with pytest.raises(Unavailable, match="tracing gave ERROR_"):
            kernels.trace(3)
        kernels.hold(cases.IDLE)


@needs_bindings
def test_kernel_records_are_counted_by_cuptis_own_reader():
    """Only the calls that need a GPU are played: a flush hands back a buffer with one kernel's record."""
    program = """if True:
        import ctypes
        from warpwatch.diagnostics.calibration.kernel_records import count_kernel_records, pm_library
        real, callbacks = pm_library.call_c, []
        def call_c(function, *arguments):
            if function == "activity_register_callbacks":
                callbacks.extend(arguments)
            elif function == "activity_flush_all":
                buffer, size, most = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
                callbacks[0](buffer, size, most)
                ctypes.c_uint32.from_address(buffer.value).value = 10  # CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL
                callbacks[1](None, 0, buffer, size, size)
            elif function == "activity_get_next_record":
                real(function, *arguments)
        pm_library.call_c = call_c
        print(count_kernel_records(list), count_kernel_records(list))
    """
    env = real_environment() or pytest.skip("needs a libcuda")
    assert subprocess.check_output([*real_command(), "-c", program], env=env) == b"1 1\n"


@needs_bindings
def test_the_sampler_finds_cudas_ordinal_by_uuid(cuda):
    program = """if True:
        from warpwatch.collectors.gpu.cupti.pm_sampler import find_device
        print(find_device("GPU-abababab-abab-abab-abab-abababababab")[0])
    """
    assert subprocess.check_output([real_python(), "-c", program]) == b"1\n"


@needs_bindings
@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="needs a machine without a driver")
def test_without_cuda_the_launcher_says_why(real_runner):
    with pytest.raises(Unavailable, match="calibration kernels failed"):
        launcher.Launcher("GPU-any")
