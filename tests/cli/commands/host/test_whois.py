import json
import os
import shutil
import subprocess
import sys

import pytest


def test_a_slurm_job_under_the_host_root(fake_host, warpwatch):
    fake_host.slurm_job(99, 7, "segment\x1b[2J", argv=["bash"])
    fake_host.spawn(100, "/system.slice/slurmstepd.scope/job_7/step_0/user", {"RANK": 3, "API_KEY": "s3cret"})
    root = {"WARPWATCH_HOST_ROOT": str(fake_host.root)}
    printed = warpwatch("whois", 100, "--json", env=root).stdout
    expected = {
        "scheduler": "slurm",
        "job": "7",
        "workflow": "segment\x1b[2J",
        "user": "user1",
        "team": "vision",
    }
    assert json.loads(printed).items() >= (expected | {"package": None, "rank": 3}).items()
    assert "s3cret" not in printed
    rows = [line.split() for line in warpwatch("whois", 100, env=root).stdout.splitlines()]
    assert ["workflow", "segment\ufffd[2J", "SLURM_JOB_NAME"] in rows
    assert ["user", "user1", "uid", "5101"] in rows


def test_a_real_process_needs_no_server_or_database(warpwatch, home):
    command = [sys.executable, "-Ic", "print(flush=True); input()"]
    pipe, environ = subprocess.PIPE, os.environ | {"WARPWATCH_WORKFLOW": "nightly eval"}
    with subprocess.Popen(command, env=environ, stdin=pipe, stdout=pipe) as child:
        child.stdout.readline()
        answer = json.loads(warpwatch("whois", child.pid, "--json").stdout)
        child.communicate(b"\n")
    assert (answer["workflow"], answer["uid"]) == ("nightly eval", os.getuid())
    assert answer["evidence"]["workflow"] == "WARPWATCH_WORKFLOW"
    assert not home.exists()


@pytest.mark.skipif(os.getuid() or not shutil.which("setpriv"), reason="needs root and setpriv")
@pytest.mark.parametrize(("more", "named"), [(",+sys_ptrace", True), ("", False)])
def test_it_warns_of_missing_names_only_if_they_are_missing(more, named, home):
    capabilities = [f"--{kind}-caps=+dac_read_search{more}" for kind in ("inh", "ambient")]
    whois = ["setpriv", "--reuid=65534", *capabilities, sys.executable, "-m", "warpwatch.cli", "whois"]
    with subprocess.Popen(["cat"], env={"WARPWATCH_WORKFLOW": "nightly"}, stdin=subprocess.PIPE) as child:
        result = subprocess.run([*whois, str(child.pid)], capture_output=True, text=True, check=True)
    assert ("nightly" in result.stdout, "are missing" in result.stderr) == (named, not named)


def test_a_missing_process_is_one_line(fake_host, warpwatch):
    result = warpwatch("whois", 4242, check=False, env={"WARPWATCH_HOST_ROOT": str(fake_host.root)})
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "no process 4242" in line
