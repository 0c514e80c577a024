"""A host's `proc`, `sys`, `etc` and `var` as plain files, with simulated GPUs."""

import json
import shutil

from warpwatch.collectors.owners.schedulers.kubelet import CHECKPOINT
from warpwatch.core.records import Gpu, GpuProcess, GpuSample, Reading
from warpwatch.core.settings import Settings

USERS = {"root": 0, "user1": 5101, "user2": 5102}
MINORS = (2, 3, 0, 1, 6, 7, 4, 5)  # not in NVML's order, as on real boards
GPUS = [Gpu(uuid=f"GPU-{index}", index=index, minor=minor) for index, minor in enumerate(MINORS)]
SLICES = [Gpu(uuid=f"MIG-{n}", index=7, minor=5, parent="GPU-7", instance=n, share=0.5) for n in (1, 2)]
LOGIN = "/user.slice/user-5101.slice/session-4.scope"


class FakeHost:
    def __init__(self, root):
        self.root = root
        self.write(
            "/etc/passwd", "".join(f"{u}:x:{uid}:{uid}::/home/{u}:/bin/sh\n" for u, uid in USERS.items())
        )
        self.write("/proc/stat", "cpu 1\nbtime 1700000000\n")
        self.write("/etc/slurm/gres.conf", "AutoDetect=nvml\n")

    def settings(self, **more):
        return Settings(**{"host_root": self.root, "host": "node7"} | more)

    def path(self, absolute):
        return self.root / absolute.lstrip("/")

    def write(self, absolute, content):
        path = self.path(absolute)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def spawn(
        self, pid, cgroup=LOGIN, environ=None, *, uid=5101, argv=("python", "train.py"), parent=1, start=1000
    ):
        """`cgroup` is a v2 path or a whole cgroup file; `environ` a dict or raw bytes."""
        comm = argv[0].rpartition("/")[2][:15] if argv else "python"
        if not isinstance(environ, bytes):
            environ = "".join(f"{name}={value}\0" for name, value in (environ or {}).items())
        files = {
            "stat": f"{pid} ({comm}) S {parent} {'0 ' * 15}1 0 {start} 0 0\n",
            "status": f"Name:\t{comm}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n",
            "cgroup": f"0::{cgroup}\n" if cgroup.startswith("/") else cgroup,
            "cmdline": "".join(f"{argument}\0" for argument in argv),
            "environ": environ,
        }
        for name, content in files.items():
            self.write(f"/proc/{pid}/{name}", content)
        return pid

    def end(self, *pids):
        for pid in pids:
            shutil.rmtree(self.path(f"/proc/{pid}"))

    def slurm_job(self, pid, job, name="segment", step="batch", environ=None, **options):
        variables = {"SLURM_JOB_ID": job, "SLURM_JOB_NAME": name, "SLURM_JOB_ACCOUNT": "vision"}
        cgroup = f"{slurm_cgroup(job)}/step_{step}/user/task_0"
        return self.spawn(pid, cgroup, variables | (environ or {}), **options)

    def pod(self, pid, name, namespace="lab", **options):
        """The pod's UID is `pod_uid(pid)`."""
        self.path(f"/var/log/pods/{namespace}_{name}_{pod_uid(pid)}").mkdir(parents=True)
        return self.spawn(pid, f"/kubepods/burstable/pod{pod_uid(pid)}/{'c' * 64}", uid=0, **options)

    def checkpoint(self, devices_by_pid, resource="nvidia.com/gpu"):
        entries = [
            {
                "PodUID": pod_uid(pid),
                "ContainerName": "main",
                "ResourceName": resource,
                "DeviceIDs": {"0": ids},
            }
            for pid, ids in devices_by_pid.items()
        ]
        self.write(CHECKPOINT, json.dumps({"Data": {"PodDeviceEntries": entries}, "Checksum": 0}))


def slurm_cgroup(job):
    return f"/system.slice/slurmstepd.scope/job_{job}"


def pod_uid(number):
    return f"{number:08x}-0000-4000-8000-000000000000"


def samples(pids=None, gpus=GPUS, busy=()):
    """`pids` maps a UUID to its pids or GpuProcesses, or to None if they cannot be listed."""

    def sample(gpu):
        listed = (pids or {}).get(gpu.uuid, ())
        processes = listed and tuple(GpuProcess(p) if isinstance(p, int) else p for p in listed)
        reading = Reading(gpu_util=0.9 if listed or gpu.uuid in busy else 0.0)
        return GpuSample(gpu=gpu, source="gpm", reading=reading, processes=processes)

    return [sample(gpu) for gpu in gpus]


def shares(holders, field="job"):
    return {
        uuid: {getattr(h.owner, field): round(h.share, 6) for h in held} for uuid, held in holders.items()
    }
