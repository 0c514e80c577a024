"""One process to its owner.

processes.json has made-up names in the shapes that each scheduler's source gives. Its expected values
are model-labelled, and were not checked against live schedulers.
"""

import json
import os
import subprocess
import venv
from pathlib import Path

import pytest

from tests.support.fake_host import LOGIN, pod_uid, samples, shares, slurm_cgroup
from tests.support.mock_kubernetes import MockKubernetes
from warpwatch.cli.commands.host.whois import answer_of
from warpwatch.collectors.owners.attribution import Attribution
from warpwatch.core.settings import Settings

CASES = json.loads(Path(__file__).with_name("processes.json").read_text())
CONTAINER = "ab" * 32
SLUID = "/system.slice/slurmstepd.scope/s7H2QX4M9BT400"


def build(host, process):
    host.spawn(100, process["cgroup"], process["environ"], uid=process["uid"], parent=99)
    if title := process.get("step_daemon_cmdline"):
        host.spawn(99, "/system.slice/slurmd.service", uid=0, argv=[title])
    for folder in process.get("pod_log_dirs", ()):
        host.path(f"/var/log/pods/{folder}").mkdir(parents=True)


@pytest.mark.parametrize("name", CASES)
def test_the_node_alone_names_the_owner(name, fake_host, attribution_for):
    build(fake_host, CASES[name]["process"])
    identity = attribution_for().explain(100, patience=30)
    answer, evidence = answer_of(identity)
    assert {field: answer[field] for field in CASES[name]["expect"]} == CASES[name]["expect"]
    assert all(evidence[field] for field in ("scheduler", "job", "workflow", "user", "team") if answer[field])
    [holder] = attribution_for().holders(samples({"GPU-0": [100]}))["GPU-0"]
    assert holder.owner == identity.owner
    assert holder.owner.job


@pytest.mark.parametrize("name", [name for name in CASES if "pod_labels" in CASES[name]["process"]])
def test_labels_give_the_same_names(name, fake_host, attribution_for):
    process, expect = CASES[name]["process"], CASES[name]["expect"]
    build(fake_host, process | {"pod_log_dirs": []})
    with MockKubernetes() as api:
        api.add(expect["pod_uid"], expect["pod"], expect["namespace"], labels=process["pod_labels"])
        owner = attribution_for(kubernetes_api=api.url).identify(100).owner
    assert (owner.job, owner.workflow, owner.team) == (expect["job"], expect["workflow"], expect["namespace"])


@pytest.mark.parametrize(
    "home", ["/user.slice/user-5102.slice/user@5102.service", "/system.slice/hub.service"]
)
@pytest.mark.parametrize(
    "forged",
    [
        slurm_cgroup(7) + "/step_0",
        f"/docker-{CONTAINER}.scope/slurm/uid_5101/job_7/step_0",
        "/pbs_jobs.service/jobid/7.head",
        "/lsf/main/job.7.1.1",
        f"/kubepods/pod{pod_uid(1)}/{CONTAINER}",
        f"/x\r0::{slurm_cgroup(7)}",
    ],
)
def test_a_forged_cgroup_or_variable_is_not_that_job(home, forged, fake_host, attribution_for):
    fake_host.pod(1, "victim")
    variables = {
        "SLURM_JOB_ID": 7,
        "SLURM_JOB_USER": "user1",
        "PBS_JOBID": "7.head",
        "LSB_JOBID": 7,
        "USER": "user1",
    }
    fake_host.spawn(99, home, uid=5102, argv=["slurmstepd: [7.0]"])
    owner = (
        attribution_for().identify(fake_host.spawn(100, home + forged, variables, uid=5102, parent=99)).owner
    )
    assert owner.user == "user2"
    assert owner.scheduler in ("none", "docker", "systemd")


def test_a_job_cannot_nest_another_under_its_own(fake_host, attribution_for):
    fake_host.spawn(100, f"{slurm_cgroup(8)}/step_0/user/docker-{CONTAINER}.scope{slurm_cgroup(7)}")
    assert attribution_for().identify(100).owner.job == "8"


def test_the_step_daemon_outranks_the_variables(fake_host, attribution_for):
    fake_host.spawn(99, "/", uid=0, argv=["slurmstepd: [8.batch]"])
    fake_host.spawn(100, "/", {"SLURM_JOB_ID": 7, "SLURM_JOB_NAME": "other"}, parent=99)
    owner = attribution_for().identify(100).owner
    assert (owner.scheduler, owner.job, owner.workflow) == ("slurm", "8", "user1/train.py")


@pytest.mark.parametrize(
    ("daemon", "variables", "job"),
    [
        ("pbs_mom", {"PBS_JOBID": "7.head"}, "7.head"),
        ("sbatchd", {"LSB_JOBID": 7, "LSB_JOBINDEX": 2}, "7[2]"),
    ],
)
def test_batch_jobs_without_cgroups(daemon, variables, job, fake_host, attribution_for):
    fake_host.spawn(99, "/", uid=0, argv=[daemon])
    assert attribution_for().identify(fake_host.spawn(100, "/", variables, parent=99)).owner.job == job


def test_overrides_are_verbatim_and_for_one_process(fake_host, attribution_for):
    overrides = {"WARPWATCH_WORKFLOW": " My run-123 ", "WARPWATCH_TEAM": "ads", "WARPWATCH_USER": "root"}
    fake_host.slurm_job(100, 7, environ=overrides)
    fake_host.slurm_job(101, 7)
    attribution = attribution_for()
    first, second = attribution.identify(100).owner, attribution.identify(101).owner
    assert (first.workflow, first.team, first.user, first.job) == (" My run-123 ", "vision", "user1", "7")
    assert (second.workflow, second.team) == ("segment", "vision")


def test_a_team_can_be_chosen_only_where_the_scheduler_gives_none(fake_host, attribution_for):
    chosen = {"WARPWATCH_TEAM": "ads"}
    fake_host.slurm_job(99, 7, argv=["bash"], environ={"SLURM_JOB_GPUS": "0,1,7"}, start=900)
    fake_host.slurm_job(100, 7, environ=chosen | {"SLURM_JOB_ACCOUNT": "ads"})
    fake_host.spawn(101, slurm_cgroup(7) + "/step_0", chosen)
    fake_host.pod(102, "train", environ=chosen)
    fake_host.spawn(103, f"/kubepods/pod{pod_uid(103)}/{CONTAINER}", chosen)  # its namespace is not known
    fake_host.slurm_job(104, 8, environ=chosen | {"SLURM_JOB_ACCOUNT": ""})
    fake_host.spawn(105, environ=chosen)
    holders = attribution_for().holders(samples({f"GPU-{n}": [100 + n] for n in range(6)}))
    teams = ["vision", "vision", "lab", "", "ads", "ads", "vision"]
    assert [holder.owner.team for [holder] in holders.values()] == teams
    assert [attribution_for().explain(pid, 30).owner.team for pid in range(100, 106)] == teams[:6]


def test_every_process_of_a_job_has_one_owner(fake_host, attribution_for):
    fake_host.slurm_job(
        100, 7, argv=["bash", "job.sh"], environ={"SLURM_ARRAY_JOB_ID": 5, "SLURM_ARRAY_TASK_ID": 0}
    )
    fake_host.spawn(101, slurm_cgroup(7) + "/step_0", b"\0" * 200, argv=["engine: worker"])
    fake_host.spawn(102, slurm_cgroup(7) + "/step_extern", {}, uid=0, argv=["burn"])
    holders = attribution_for().holders(samples({"GPU-0": [101], "GPU-1": [102]}))
    owner = holders["GPU-0"][0].owner
    assert holders["GPU-1"][0].owner == owner
    assert (owner.workflow, owner.user, owner.team, owner.alias) == ("segment", "user1", "vision", "5_0")
    assert holders["GPU-0"][0].cgroup == slurm_cgroup(7)


def test_the_cluster_comes_from_the_setting_then_from_slurm(fake_host, attribution_for):
    fake_host.slurm_job(100, 7, environ={"SLURM_CLUSTER_NAME": "claimed"})
    assert attribution_for().identify(100).owner.cluster == "claimed"
    fake_host.write("/etc/slurm/slurm.conf", "# ClusterName=old\ninclude site.conf\n")
    fake_host.write("/etc/slurm/site.conf", "\ufeffclustername = East  # ours\r\n")
    assert attribution_for().identify(100).owner.cluster == "east"
    assert attribution_for(cluster="west").identify(100).owner.cluster == "west"


def test_a_job_number_learnt_late_does_not_split_the_job(fake_host, attribution_for):
    attribution, running = (
        attribution_for(),
        samples({"GPU-0": [fake_host.spawn(100, f"{SLUID}/step_0/user")]}),
    )
    assert shares(attribution.holders(running)) == {"GPU-0": {"s7H2QX4M9BT400": 1}}
    fake_host.spawn(101, f"{SLUID}/step_1/slurm", uid=0, argv=["slurmstepd: [48218.1]"])
    owner = attribution.holders(running)["GPU-0"][0].owner
    assert (owner.job, owner.alias) == ("s7H2QX4M9BT400", "48218")
    assert shares(attribution_for().holders(running)) == {"GPU-0": {"48218": 1}}


@pytest.mark.parametrize("name", ["slurm-in-pod", "portal-name", "titled-workers", "ray-workers"])
def test_whole_hosts(name, corpus, fake_host, attribution_for):
    host = json.loads((corpus / "more-owners.json").read_text())["hosts"][name]
    for path, content in host["files"].items():
        fake_host.write(path, content)
    pids = {int(key) for key in host["expected"] if key.isdecimal()} | set(
        host["expected"].get("same_launch", ())
    )
    holders = attribution_for().holders(samples({f"GPU-{n}": [pid] for n, pid in enumerate(pids)}))
    owners = {holder.pids[0]: holder.owner for [holder] in holders.values()}
    assert owners == {pid: attribution_for().explain(pid, 30).owner for pid in pids}
    for key, expected in host["expected"].items():
        if key.startswith("same_"):
            assert len({owners[pid] for pid in expected}) == 1
        else:
            assert owners[int(key)].workflow.startswith(expected.pop("workflow_starts", ""))
            assert {field: getattr(owners[int(key)], field) for field in expected} == expected


def test_a_service_is_a_new_job_on_each_host(fake_host, attribution_for):
    fake_host.spawn(100, "/system.slice/embed.service")
    here, there = (attribution_for(host=host).identify(100).owner for host in ("node7", "node8"))
    assert here.job != there.job
    assert (here.alias, here.workflow, there.workflow) == ("embed.service", "embed", "embed")
    assert (
        attribution_for().identify(fake_host.spawn(101, "/system.slice/ssh.service")).owner.scheduler
        == "none"
    )


@pytest.mark.parametrize(
    ("name", "labels", "workflow"),
    [
        ("/llm_server", None, "llm_server"),
        ("/happy_turing", {}, "train.py"),
        ("/x-api-1", {"com.docker.compose.project": "shop", "com.docker.compose.service": "api"}, "shop/api"),
    ],
)
def test_docker_names_and_images(name, labels, workflow, fake_host, attribution_for):
    fake_host.write("/etc/docker/daemon.json", '{"data-root": "/data"}')
    config = {"Name": name, "Config": {"Image": "pytorch:2", "Labels": labels}}
    fake_host.write(f"/data/containers/{CONTAINER}/config.v2.json", json.dumps(config))
    owner = attribution_for().identify(fake_host.spawn(100, f"/docker/{CONTAINER}", uid=0)).owner
    assert (owner.workflow, owner.package, owner.user) == (workflow, "pytorch:2", "")


def test_rootless_podman_names_and_images(fake_host, attribution_for):
    store = [{"id": CONTAINER, "metadata": json.dumps({"name": "render", "image-name": "blender:4"})}]
    fake_host.write(
        "/home/user2/.local/share/containers/storage/overlay-containers/containers.json", json.dumps(store)
    )
    fake_host.spawn(
        100, f"/user.slice/user-5102.slice/user@5102.service/libpod-{CONTAINER}.scope", uid=166535
    )
    owner = attribution_for().identify(100).owner
    assert (owner.workflow, owner.package, owner.user) == ("render", "blender:4", "user2")


@pytest.mark.parametrize(
    ("command", "variables", "package"),
    [
        ("/envs/a/bin/python3.12", {"CONDA_PREFIX": "/conda"}, "/envs/a"),
        ("python", {"CONDA_PREFIX": "/conda/envs/b"}, "/conda/envs/b"),
        ("python", {"CONDA_PREFIX": "/conda", "VIRTUAL_ENV": "/envs/c"}, "/envs/c"),
        ("/usr/bin/python3", {}, "/usr/bin/python3"),
        ("/opt/bin/python", {"APPTAINER_CONTAINER": "/images/torch.sif"}, "/images/torch.sif"),
        (
            "python",
            {"PYXIS_CONTAINER_IMAGE": "docker://login@images.example#torch:24"},
            "images.example/torch:24",
        ),
        ("python", {"PYXIS_CONTAINER_IMAGE": "torch@sha256:ab"}, "torch@sha256:ab"),
        ("python", {"ENROOT_PID": 100}, "torch24"),
        ("/usr/bin/gmx", {}, ""),
    ],
)
def test_packages(command, variables, package, fake_host, attribution_for):
    fake_host.spawn(100, LOGIN, variables, argv=[command, "train.py"])
    fake_host.write("/proc/100/mountinfo", "30 20 8:1 /raid/enroot/torch24 / rw - ext4 /dev/md0 rw\n")
    assert attribution_for().identify(100).owner.package == package


@pytest.mark.parametrize(
    "start",
    [
        ". env/bin/activate; exec python",
        "PATH=$PWD/env/bin:$PATH; exec python3",  # as in a Containerfile
        "export CONDA_PREFIX=/conda VIRTUAL_ENV=/earlier PATH=/missing:env/bin:$PATH; exec python",
        "exec env/bin/python",
    ],
)
def test_a_real_virtual_environment_is_the_package(start, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    command, pipe = ["bash", "-c", f"{start} -c 'print(flush=True); input()'"], subprocess.PIPE
    with subprocess.Popen(command, cwd=tmp_path, env={"PATH": os.defpath}, stdin=pipe, stdout=pipe) as child:
        child.stdout.readline()
        owner = Attribution(Settings()).explain(child.pid, 30).owner
        child.communicate(b"\n")
    assert owner.package == str(tmp_path / "env")


def test_no_secret_or_argument_is_kept(fake_host, attribution_for):
    variables = {"WANDB_API_KEY": "s3cret", "LSB_JOBID": 7, "LSB_JOBNAME": "python train.py --key s3cret"}
    fake_host.spawn(100, "/lsf/main/job.7.1.1", variables, argv=["python", "train.py", "--key", "s3cret"])
    attribution = attribution_for()
    kept = repr([attribution.identify(100), attribution._host.background._results])
    assert "user1/train.py" in kept
    assert "s3cret" not in repr(attribution.identify(100))
    assert "WANDB_API_KEY" not in kept


def test_a_copy_of_a_host_needs_no_stat_files(fake_host, attribution_for):
    fake_host.spawn(99, "/", uid=0, argv=["slurmstepd: [48218.1]"])
    fake_host.spawn(100, f"{SLUID}/step_1/user/task_0")
    fake_host.write("/proc/100/status", "Uid:\t5101\t5101\t5101\t5101\nPPid:\t99\n")
    for pid in (99, 100):
        fake_host.path(f"/proc/{pid}/stat").unlink()
    owner = attribution_for().explain(100, patience=30).owner
    assert (owner.job, owner.workflow) == ("48218", "user1/train.py")


def test_inside_its_own_container_the_daemon_tells_launches_apart(fake_host, attribution_for):
    fake_host.spawn("self", f"/docker/{CONTAINER}")
    for pid, script in ((100, "train.py"), (101, "serve.py")):
        fake_host.spawn(pid, f"/docker/{CONTAINER}", argv=["python", script])
    holders = attribution_for().holders(samples({"GPU-0": [100], "GPU-1": [101]}))
    assert shares(holders, "workflow") == {"GPU-0": {"user1/train.py": 1}, "GPU-1": {"user1/serve.py": 1}}
