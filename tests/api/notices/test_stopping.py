"""The operator's command for jobs that stay wholly unused."""

import os
import shutil
import sys
import tempfile
from contextlib import closing

import pytest

from tests.support import slurm as real_slurm
from tests.support.jobs import BUSY, HUNG, IDLE
from tests.support.waiting import wait_for
from warpwatch.api.store.notices.outbox import newest
from warpwatch.core import display
from warpwatch.core.times import DAY, MINUTE, to_datetime

EAST = {"cluster": "east", "scheduler": "slurm"}
SHORT = {"notify_after": "10m", "stop_after": "20m", "stop_warning": "5m"}


@pytest.fixture
def stopped(notified, tmp_path):
    """Reads the arguments that the command has had."""
    (log := tmp_path / "stopped").touch()
    command = [sys.executable, "-Sc", f"import sys; print(*sys.argv[1:], file=open({str(log)!r}, 'a'))"]
    notified.settings = SHORT | {"stop": {"east": {"command": command}}}
    return lambda: sorted(log.read_text().splitlines())


def go_on(notified, jobs, minutes):
    """Run the jobs on, and give the kinds of notice that then go."""
    notified.now += minutes * MINUTE
    for name, (gpus, fields) in jobs.items():
        notified.ran(name, *gpus, minutes=minutes, **EAST | fields)
    return sorted(each.kind for each in notified.notify())


def test_notice_then_warning_then_command(notified, inbox, stopped):
    jobs = {"7": ([IDLE, IDLE], {})}
    assert go_on(notified, jobs, 60) == ["now"] and not notified.notify()
    assert go_on(notified, jobs, 2) == ["warning"]
    assert (
        f"stopped at {display.moment(to_datetime(notified.now + 6 * MINUTE))} UTC"
        in inbox.mails[-1]["Subject"]
    )
    assert go_on(notified, jobs, 5) == []
    notified.now += MINUTE
    notified.ran("7", IDLE, IDLE, minutes=1, **EAST)
    assert [each.kind for each in notified.preview()] == ["stop"] and not stopped()
    assert [(each.kind, each.state) for each in notified.notify()] == [("stop", "sent")]
    assert go_on(notified, jobs, 10) == [] and stopped() == ["7"]


def test_what_is_never_stopped(notified, inbox, stopped):
    notified.settings["notify_users"] = {"unreached": "off"}
    steady = {
        "plain": ([IDLE], {}),
        "imported": ([IDLE], {"origin": "imported", "source": "prometheus", "job": "40"}),
        "41": ([IDLE], {"origin": "imported", "source": "prometheus"}),  # which accounting has not named
        "50": ([IDLE], {}),  # an array's id, on a task whose alias is unknown
        "51": ([BUSY], {"alias": "50_0"}),
        "nearly": ([IDLE | {"gpu_util": 0.0001}], {}),
        "no-util": ([{"sm_active": 0.0}], {}),
        "partly": ([IDLE, BUSY], {}),
        "hung": ([HUNG], {}),
        "shared": ([IDLE], {"share": 0.5}),
        "file": ([IDLE], {"origin": "replayed", "job": "42"}),
        "west": ([IDLE], {"cluster": "west"}),
        "container": ([IDLE], {"scheduler": "docker"}),
        "--user=u1": ([IDLE], {}),
        "part": ([IDLE], {"alias": "5+1"}),
        "unwarned": ([IDLE], {"user": "unreached"}),
        "long-lost": ([IDLE], {}),
    }
    notified.ran("long-lost", BUSY, minutes=1, host="silent for long", **EAST)
    late = {name: ([IDLE], {}) for name in ("resumes", "gap", "exempt", "two-hosts")}
    late["its-other-host"] = ([IDLE], {"job": "two-hosts", "host": "other"})
    go_on(notified, steady | late, 60)
    assert go_on(notified, steady | late, 2) == ["warning"]
    until = str(to_datetime(notified.now + DAY).date())
    notified.set_rules(exempt=[{"job": "exempt", "reason": "r", "until": until}])
    del late["its-other-host"]
    go_on(notified, steady | late | {"resumes": ([IDLE | {"gpu_util": 0.001}], {}), "gap": ([], {})}, 1)
    for minutes in (6, 60):
        go_on(notified, steady | late, minutes)
        assert stopped() == ["40", "plain"]


def test_no_command_without_a_delivered_warning_or_past_the_limit(notified, inbox, stopped):
    notified.settings["stops_per_hour"] = 2
    jobs = {name: ([IDLE], {}) for name in "123"}
    go_on(notified, jobs, 60)
    inbox.refusing = True
    assert [go_on(notified, jobs, 10) for _ in range(2)] == [["warning"]] * 2
    inbox.refusing = False
    assert [go_on(notified, jobs, minutes) for minutes in (2, 4, 2, 30, 31)] == [
        ["warning"],
        [],
        ["stop", "stop"],
        [],
        ["stop"],
    ]
    assert stopped() == ["1", "2", "3"]


def test_a_command_that_fails_is_recorded_and_not_repeated(notified):
    notified.settings = SHORT | {"stop": {"east": {"command": ["false"]}}}
    for minutes in (60, 2, 6):
        go_on(notified, {"7": ([IDLE], {})}, minutes)
    with notified.store.read() as connection:
        [last] = newest(connection, 1, 0)[1]
    assert (last.recipient, last.state) == ("false 7", "failed") and "status 1" in last.problem
    assert not notified.notify()


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_on_a_real_slurm_only_the_unused_task_of_an_array_ends(notified, monkeypatch):
    if why := real_slurm.why_not():
        pytest.skip(why)
    with tempfile.TemporaryDirectory() as folder, closing(real_slurm.Slurm(folder)) as slurm:
        slurm.start()
        array = slurm.submit("--array=0-1", "--gres=gpu:1", "--wrap=sleep 600")

        def running():
            return dict(line.split() for line in slurm.run("squeue", "-hrt", "R", "-o", "%A %i").splitlines())

        wait_for(lambda: len(running()) == 2, step=0.2)
        tasks = running()
        monkeypatch.setenv("SLURM_CONF", os.path.join(folder, "slurm.conf"))
        notified.settings = SHORT | {
            "stop": {"east": {"command": [*slurm._enter(), shutil.which("scancel")]}}
        }
        # The task that has the array's own id is the unused one.
        jobs = {job: ([IDLE if job == array else BUSY], {"alias": alias}) for job, alias in tasks.items()}
        assert [go_on(notified, jobs, minutes) for minutes in (60, 2, 6)] == [["now"], ["warning"], ["stop"]]
        wait_for(lambda: array not in running(), step=0.2)
        assert list(running().values()) == [f"{array}_0"]
