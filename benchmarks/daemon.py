"""The daemon's CPU time and memory, sampling once a second and sending to a real server.

1. Eight simulated GPUs on GPM, one job on each, beside nvitop-exporter on the same GPUs.
2. The same under Slurm, with 8 loader processes in each job, among 2,000 processes.
3. The CUPTI child, as far as it runs without a GPU.

With --real, it measures the daemon on this host's own GPUs instead, once for each source.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from benchmarks.measure import WARPWATCH, family, peer_environment, pss_mib, report
from tests.support.cupti import real_command, real_environment, real_python
from tests.support.nvml import StandIn, build
from tests.support.waiting import wait_for

GPUS, LOADERS, PROCESSES, WARM_UP_S = 8, 8, 2000, 8
# Left alone, the exporter points a socket at an outside address to guess its own.
PEER = "import nvitop_exporter.cli as c; c.get_ip_address = lambda: '127.0.0.1'; c.main()"
CUPTI_CHILD = """if True:
    import sys
    from warpwatch.collectors.gpu.cupti import pm_child, pm_library, pm_process, pm_sampler
    pm_library.load(pm_process.libraries("")[0])
    configs = [pm_library.single_pass("GA100") for _ in range(8)]
    print(flush=True)
    sys.stdin.read()
"""


@contextmanager
def running(command, env, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=env, start_new_session=True, **quiet | options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def cpu_ns(pid):
    """By each process's CPU clock: /proc's ticks of 10 ms are too coarse for so little."""
    return sum(time.clock_gettime_ns((~member << 3) | 2) for member in family(pid))


def percents_of_a_core(processes, seconds):
    time.sleep(WARM_UP_S)
    before = [cpu_ns(process.pid) for process in processes]
    time.sleep(seconds)
    assert all(process.poll() is None for process in processes)
    return [(cpu_ns(p.pid) - start) / 1e7 / seconds for p, start in zip(processes, before, strict=True)]


def rss_mib(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


@contextmanager
def server(folder):
    """The environment of its clients. Each case gets a server of its own."""
    home, port = Path(tempfile.mkdtemp(dir=folder)), free_port()
    env = {name: value for name, value in os.environ.items() if not name.startswith("WARPWATCH_")}
    env |= {"WARPWATCH_HOME": str(home), "WARPWATCH_CONFIG": os.devnull}
    with running([WARPWATCH, "serve", "--port", port], env):
        wait_for((home / "server.json").exists)
        yield env


def ask(env, *command):
    return json.loads(subprocess.check_output([WARPWATCH, *command, "--json"], env=env))["rows"]


def start_jobs(stack, nvml, loaders, slurm):
    jobs = []
    for number, gpu in enumerate(nvml):
        env = {"PATH": os.environ["PATH"], "WARPWATCH_WORKFLOW": f"job{number}"}
        if slurm:
            env |= {"SLURM_JOB_ID": str(100 + number), "SLURM_JOB_GPUS": str(number)}
        jobs.append(
            stack.enter_context(running(["sh", "-c", "sleep 3600 & " * loaders + "exec sleep 3600"], env))
        )
        wait_for(lambda: len(family(jobs[-1].pid)) == loaders + 1)
        gpu.set(pids=[jobs[-1].pid], gpu_util=0.9, sm_active=0.6, sm_occupancy=0.1, power_w=400)
    return jobs


def slurm_host(root, jobs):
    """The real /proc behind links, but with the jobs in Slurm's cgroups."""
    (root / "proc").mkdir(parents=True)
    (root / "etc").symlink_to("/etc")
    for number, job in enumerate(jobs):
        cgroup = f"/system.slice/slurmstepd.scope/job_{100 + number}"
        task = root / f"sys/fs/cgroup{cgroup}/step_batch/user/task_0"
        task.mkdir(parents=True)
        (task / "cgroup.procs").write_text("\n".join(map(str, family(job.pid))))
        (task.parents[2] / "io.pressure").write_text("some avg10=0.00 avg60=0.00 avg300=0.00 total=0\n")
        for pid in family(job.pid):
            folder = root / f"proc/{pid}"
            folder.mkdir()
            (folder / "cgroup").write_text(f"0::{cgroup}/step_batch/user/task_0\n")
            link_the_rest(Path(f"/proc/{pid}"), folder)
    link_the_rest(Path("/proc"), root / "proc")
    return {"WARPWATCH_HOST_ROOT": str(root)}


def link_the_rest(source, target):
    for name in set(os.listdir(source)) - set(os.listdir(target)):
        (target / name).symlink_to(source / name)


def check_ranked(env):
    rows = [row for row in ask(env, "top", "--since", "all") if row["name"].startswith("job")]
    assert len(rows) == GPUS and all(row["coverage"] > 0.9 for row in rows), rows


def report_memory(what, pid):
    report(f"{what}: PSS", pss_mib(pid), "MiB", at_most=45)
    report(f"{what}: RSS, with no library shared", rss_mib(pid), "MiB", at_most=45)


def beside_the_peer(folder, nvml, seconds):
    python = peer_environment("nvitop", "nvitop-exporter==1.7.2") / "python"
    with ExitStack() as stack:
        env = stack.enter_context(server(folder))
        start_jobs(stack, nvml, 0, slurm=False)
        ours = stack.enter_context(running([WARPWATCH, "daemon"], env | nvml.env))
        flags = ["--interval", "1", "--bind-address", "127.0.0.1", "--port", free_port()]
        peer = stack.enter_context(running([python, "-c", PEER, *flags], env | nvml.env))
        our_cpu, peer_cpu = percents_of_a_core([ours, peer], seconds)
        report("8 GPUs: warpwatch daemon, CPU", our_cpu, "% of a core")
        report("8 GPUs: nvitop-exporter (no SM counters, never scraped), CPU", peer_cpu, "% of a core")
        report("8 GPUs: CPU, ours over the peer's", our_cpu / peer_cpu, "x", at_most=0.5)
        report_memory("8 GPUs: warpwatch daemon", ours.pid)
        report("8 GPUs: nvitop-exporter: PSS", pss_mib(peer.pid), "MiB")
        ours.terminate()
        ours.wait()
        check_ranked(env)


def on_a_crowded_host(folder, nvml, seconds):
    with ExitStack() as stack:
        env = stack.enter_context(server(folder))
        jobs = start_jobs(stack, nvml, LOADERS, slurm=True)
        script = f"for _ in $(seq {PROCESSES}); do sleep 3600 & done; wait"
        crowd = stack.enter_context(running(["sh", "-c", script], env))
        wait_for(lambda: len(family(crowd.pid)) > PROCESSES, step=0.5)
        host = slurm_host(folder / "host", jobs)
        ours = stack.enter_context(running([WARPWATCH, "daemon"], env | nvml.env | host))
        [cpu] = percents_of_a_core([ours], seconds)
        report("8 Slurm jobs among 2,000 processes: CPU", cpu, "% of a core", at_most=1)
        report_memory("8 Slurm jobs among 2,000 processes", ours.pid)
        ours.terminate()
        ours.wait()
        check_ranked(env)


def cupti_child():
    if not real_python() or not (env := real_environment()):
        return print("The CUPTI child needs the `cupti` extra and a libcuda: see docs/hardware.md.")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with running([*real_command(), "-c", CUPTI_CHILD], env | {"OPENBLAS_NUM_THREADS": "1"}, **pipes) as child:
        assert child.stdout.readline()
        return report(
            "CUPTI child, 8 A100 metric sets compiled, before cuInit: PSS", pss_mib(child.pid), "MiB"
        )


def on_real_gpus(folder, seconds):
    for source in ("gpm", "cupti"):
        with server(folder) as env, running([WARPWATCH, "daemon", "--source", source], env) as ours:
            [cpu] = percents_of_a_core([ours], seconds)
            [host] = ask(env, "hosts")
            if not host["gpus"]:
                sys.exit("--real needs a GPU, and the daemon found none")
            report(f"--source {source}: CPU, with its child", cpu, "% of a core")
            report(f"--source {source}: RSS of the daemon", rss_mib(ours.pid), "MiB", at_most=45)
            for child in family(ours.pid)[1:]:
                report(f"--source {source}: PSS of the CUPTI child", pss_mib(child), "MiB")
            for entry in host["health"]:
                if entry["collector"] == "counters":
                    print(entry["detail"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60, help="60 includes one flush")
    parser.add_argument("--real", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.real:
            return on_real_gpus(folder, options.seconds)
        nvml = StandIn.create(build(folder), folder / "state")
        nvml.count = GPUS
        beside_the_peer(folder, nvml, options.seconds)
        on_a_crowded_host(folder, nvml, options.seconds)
        return cupti_child()


if __name__ == "__main__":
    sys.exit(main())
