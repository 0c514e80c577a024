"""Tells an array's task from a job that such a task submitted.

Slurm never clears the array variables (`env_array_for_batch_job` in common/env.c), so both have them.
"""

import re
from collections.abc import Iterable
from posixpath import basename

from ...procfs import Procfs
from ..claims import AUTHORITY, Fact
from ..jobs import Job

NO_ALIAS = Fact("", "its array variables are those of the job that submitted it", AUTHORITY)


def variables_inherited(proc: Procfs, pid: int, array: int, task: int) -> bool:
    """Whether this is a batch script that shows that its job is not this task. It can hang."""
    if not any(argument.endswith("/slurm_script") for argument in proc.cmdline(pid)[:3]):
        return False
    # Slurm appends the two side by side. Inherited ones stay where the submitter's shell had put them.
    environ = proc.read(pid, "environ")
    appended = f"SLURM_ARRAY_JOB_ID={array}\0SLURM_ARRAY_TASK_ID={task}\0" in environ
    # An array that a task submitted has them scattered too, but may name its output after itself.
    return not appended and str(array) not in re.findall(r"\d+", basename(proc.link(pid, "fd/1")))


def drop_repeated_aliases(jobs: Iterable[Job]) -> None:
    """Of the jobs that claim to be one task, leave the alias to the first, which submitted the others."""
    taken: set[tuple[str, str]] = set()
    tasks = [job for job in jobs if job.place.scheduler == "slurm" and "_" in job.value_of("alias")]
    for job in sorted(tasks, key=lambda job: (len(job.value_of("job")), job.value_of("job"))):
        task = job.value_of("cluster"), job.value_of("alias")
        if task in taken:
            job.overrule("alias", NO_ALIAS)
        taken.add(task)
