import pytest
from hypothesis import given
from hypothesis import strategies as st

from warpwatch.collectors.owners.programs import program_of
from warpwatch.collectors.owners.schedulers.table import locate


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["/env/bin/python3.12", "-u", "jobs/train.py", "--lr", "1"], "train.py"),
        (["python", "-W", "ignore", "-Xutf8", "-X", "dev", "my run.py"], "my run.py"),
        (["python", "-um", "vllm.serve", "x"], "vllm.serve"),
        (["python", "-mtrainer"], "trainer"),
        (["python", "--check-hash-based-pycs", "never", "--", "a.py"], "a.py"),
        (["python", "-c", "token = 'x'", "a.py"], "python"),
        (["python", "-", "token"], "python"),
        (["python", "-m"], "python"),
        (["/opt/gromacs/gmx", "mdrun"], "gmx"),
        (["julia", "solve.jl"], "solve.jl"),
        (["bash", "-c", "run.sh"], "bash"),
        (["-bash"], "bash"),
        (["worker: --key=/a/b"], "worker"),
        (["python train.py --key x"], "train.py"),
        ([], ""),
    ],
)
def test_script_or_program(arguments, name):
    assert program_of(arguments).name == name


def test_a_path_with_a_space_is_not_a_title():
    assert program_of(["/my tools/burn"], executable="/my tools/burn").name == "burn"


@given(st.lists(st.text()))
def test_arguments_never_name_the_program(arguments):
    assert program_of(["python", "train.py", *arguments]).name == "train.py"
    assert program_of(["python", "-c", *arguments]).name == "python"
    assert program_of(["/bin/burn", *arguments]).name == "burn"


FOLDERS = [
    "system.slice",
    "slurmstepd.scope",
    "job_7",
    "slurm",
    "uid_0",
    "..",
    "kubepods",
    "docker",
    "a" * 64,
]


@given(st.lists(st.sampled_from(FOLDERS) | st.text(max_size=8), max_size=8))
def test_whatever_a_user_makes_under_their_own_cgroup_stays_theirs(folders):
    place = locate(("/".join(["/user.slice/user-5.slice/user@5.service", *folders]),))
    assert place is None or (place.scheduler, place.uid) == ("docker", 5)
