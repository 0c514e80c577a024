"""A real one-node Slurm with four made-up GPU devices, in a network namespace of its own."""

import os
import shutil
import socket
import stat
import subprocess
import uuid
from pathlib import Path

from tests.support.waiting import wait_for

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip")
CGROUPS = Path("/sys/fs/cgroup")
JOB_UID = 65534

CONFIG = """
ClusterName=east
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MailProg=/bin/true
MpiDefault=none
GresTypes=gpu
NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 CPUs=8 Gres={counts}
PartitionName=main Nodes=ALL Default=YES
"""


def why_not():
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        return f"needs {', '.join(missing)}"
    if not os.access(CGROUPS / "freezer", os.W_OK) or not os.access(CGROUPS / "devices", os.W_OK):
        return "needs root and writable cgroup v1"
    return "needs network namespaces" if subprocess.run(["unshare", "-n", "true"]).returncode else ""


class Slurm:
    def __init__(self, folder):
        self.folder, self.node = Path(folder), f"n{uuid.uuid4().hex[:8]}"
        self._environ = {"PATH": os.environ["PATH"], "SLURM_CONF": f"{folder}/slurm.conf"}
        self._programs = []

    def start(self, gres="Name=gpu File={folder}/nvidia[0-3]", counts="gpu:4"):
        folder = self.folder
        folder.chmod(0o1777)  # jobs write their output here
        for minor in range(4):
            os.mknod(folder / f"nvidia{minor}", stat.S_IFCHR | 0o666, os.makedev(195, minor))
        host = socket.gethostname().partition(".")[0]
        names = {"host": host, "node": self.node, "folder": folder}
        (folder / "slurm.conf").write_text(CONFIG.format(counts=counts, **names))
        (folder / "gres.conf").write_text(gres.format(**names) + "\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\nConstrainDevices=yes\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={folder}/munge.{suffix}" for option, suffix in files.items()]
        self._start("unshare", "-n", "munged", "-F", *options)
        wait_for((folder / "munge.sock").exists)
        self.run("ip", "link", "set", "lo", "up")
        self.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # or Slurm resolves no address at all
        self._start(*self._enter(), "slurmctld", "-D")
        self._start(*self._enter(), "slurmd", "-D", "-N", self.node)
        wait_for(lambda: self.run("sinfo", "-ho", "%t") == "idle", step=0.2)

    def run(self, *command, uid=0):
        command = [*self._enter(), f"--setuid={uid}", f"--setgid={uid}", *command]
        return subprocess.check_output(command, env=self._environ, cwd=self.folder, text=True).strip()

    def submit(self, *options):
        """The job's number."""
        return self.run("sbatch", "--parsable", "--output=/dev/null", *options, uid=JOB_UID)

    def pid_of(self, job, program):
        """Waits until the job runs that program."""

        def find():
            for procs in CGROUPS.glob(f"freezer/slurm*/uid_{JOB_UID}/job_{job}/*/cgroup.procs"):
                for pid in procs.read_text().split():
                    if Path(f"/proc/{pid}/comm").read_text() == f"{program}\n":
                        return int(pid)
            return None

        return wait_for(find)

    def close(self):
        try:
            if len(self._programs) == 3:
                self.run("scancel", "--partition=main")
                wait_for(lambda: not self.run("squeue", "-h"), step=0.2)
        finally:
            for program in reversed(self._programs):
                program.terminate()
                program.wait()
            for root in CGROUPS.glob(f"*/slurm_{self.node}"):
                for folder, _, _ in os.walk(root, topdown=False):
                    os.rmdir(folder)

    def _enter(self):
        return ["nsenter", "--net", f"--target={self._programs[0].pid}"]

    def _start(self, *command):
        self._programs.append(subprocess.Popen(command, env=self._environ, stdin=subprocess.DEVNULL))
