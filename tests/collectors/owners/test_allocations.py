"""GPUs that are held, used or not, and how a shared one is split."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.fake_host import GPUS, SLICES, pod_uid, samples, shares, slurm_cgroup
from warpwatch.collectors.owners.schedulers.kubelet import CHECKPOINT
from warpwatch.core.records import UNATTRIBUTED, GpuProcess, Holder, Reading

WITH_MIG = [*GPUS[:7], *SLICES]
BY_FILE = "Name=gpu File=/dev/nvidia[0-7]"


@pytest.mark.parametrize(
    ("name", "override", "waiting", "running"),
    [
        ("segment", {}, "segment", "segment"),
        ("wrap", {}, "user1/bash", "user1/train.py"),
        ("segment", {"WARPWATCH_WORKFLOW": "mine"}, "segment", "mine"),
    ],
)
def test_holding_eight_and_using_one(name, override, waiting, running, fake_host, attribution_for):
    attribution = attribution_for()
    fake_host.spawn(98, slurm_cgroup(7) + "/step_batch/slurm", uid=0, argv=["slurmstepd: [7.batch]"])
    fake_host.slurm_job(99, 7, name, environ={"SLURM_JOB_GPUS": "0,1,2,3,4,5,6,7"}, argv=["bash"])
    assert shares(attribution.holders(samples()), "workflow") == {gpu.uuid: {waiting: 1} for gpu in GPUS}

    holders = attribution.holders(samples({"GPU-3": [fake_host.slurm_job(100, 7, name, environ=override)]}))
    assert len({holder.owner for [holder] in holders.values()}) == 1
    assert [holder.pids for [holder] in holders.values()] == [(), (), (), (100,), (), (), (), ()]
    fake_host.end(100)
    assert shares(attribution.holders(samples()), "workflow") == {gpu.uuid: {running: 1} for gpu in GPUS}
    fake_host.end(98, 99)
    assert attribution.holders(samples()) == {}


def test_an_unnamed_job_follows_its_scripts(fake_host, attribution_for):
    attribution = attribution_for()
    fake_host.slurm_job(99, 7, "interactive", argv=["bash"])
    for pid, script in ((100, "prepare.py"), (101, "train.py")):
        running = samples({"GPU-0": [fake_host.slurm_job(pid, 7, "interactive", argv=["python", script])]})
        assert shares(attribution.holders(running), "workflow") == {"GPU-0": {f"user1/{script}": 1}}
        fake_host.end(pid)


@pytest.mark.parametrize(
    ("more", "split"), [({}, {"7": 1}), ({"SLURM_SHARDS_ON_NODE": 1}, {"7": 0.5, "8": 0.5})]
)
def test_only_shards_share_a_slurm_gpu(more, split, fake_host, attribution_for):
    fake_host.slurm_job(100, 7, environ={"SLURM_JOB_GPUS": 0} | more)
    fake_host.slurm_job(101, 8, environ={"SLURM_JOB_GPUS": 0} | more, uid=5102)
    assert shares(attribution_for().holders(samples({"GPU-0": [100]}))) == {"GPU-0": split}


def test_pbs_lsf_and_slurm_without_cgroups(fake_host, attribution_for):
    fake_host.spawn(100, "/pbs_jobs.service/jobid/7.a", {"PBS_JOBID": "7.a", "CUDA_VISIBLE_DEVICES": "GPU-1"})
    fake_host.spawn(101, "/lsf/main/job.8.1.1", {"LSB_JOBID": 8, "CUDA_VISIBLE_DEVICES_ORIG": "0"})
    fake_host.spawn(102, "/system.slice/slurmd.service", {"SLURM_JOB_ID": 9, "SLURM_JOB_GPUS": 3})
    fake_host.spawn(103, "/system.slice/slurmd.service", uid=0, argv=["slurmd"])
    assert shares(attribution_for().holders(samples())) == {
        "GPU-1": {"7.a": 1},
        "GPU-2": {"8": 1},
        "GPU-3": {"9": 1},
    }


def test_dcgm_exporters_map(fake_host, attribution_for):
    for name, jobs in {
        "0": "70\n",
        "1": "\ufeff71\r\n\r\n72",
        "7.1": "73\n",
        "3": "",
        "README": "74",
    }.items():
        fake_host.write(f"/maps/{name}", jobs)
    holders = attribution_for(job_map_dir=fake_host.path("/maps")).holders(samples(gpus=WITH_MIG))
    assert shares(holders) == {"GPU-0": {"70": 1}, "GPU-1": {"71": 0.5, "72": 0.5}, "MIG-1": {"73": 1}}
    assert holders["GPU-0"][0].owner.workflow == "(unnamed)"


def test_a_plain_process_names_the_job_that_only_a_map_knows(fake_host, attribution_for):
    for name in "012":
        fake_host.write(f"/maps/{name}", "70")
    running = samples({"GPU-0": [fake_host.spawn(100)], "GPU-2": [fake_host.spawn(101, uid=5102)]})
    holders = attribution_for(job_map_dir=fake_host.path("/maps")).holders(running)
    assert shares(holders)["GPU-0"] == shares(holders)["GPU-1"] == {"70": 1}
    assert shares(holders, "workflow")["GPU-1"] == {"user1/train.py": 1}
    assert shares(holders, "user")["GPU-2"] == {"user1": 0.5, "user2": 0.5}


def test_jobstats_map_prefers_uuids_and_names_the_user(fake_host, attribution_for):
    fake_host.write("/etc/slurm/gres.conf", BY_FILE)
    for name in ("0", "GPU-0"):
        fake_host.write(f"/run/gpustat/{name}", "80 5101\n")
    fake_host.spawn(100, slurm_cgroup(80) + "/step_extern", uid=0, argv=["sleep", "100000000"])
    assert shares(attribution_for().holders(samples()), "workflow") == {"GPU-0": {"user1/(unnamed)": 1}}


def test_stale_map_entries_are_dropped(fake_host, attribution_for):
    os.utime(fake_host.write("/run/gpustat/0", "80 5101\n"), (1e9, 1e9))  # before the last boot
    assert attribution_for().holders(samples()) == {}
    fake_host.write("/run/gpustat/1", "81 5101\n")
    fake_host.write("/run/gpustat/2", "82 5101\n")
    cgroup = fake_host.path(f"/sys/fs/cgroup{slurm_cgroup(82)}")
    cgroup.mkdir(parents=True)
    attribution = attribution_for()
    assert shares(attribution.holders(samples())) == {"GPU-2": {"82": 1}}
    cgroup.rmdir()
    assert attribution.holders(samples()) == {}


def test_a_bare_salloc_is_charged_under_a_sluid(fake_host, attribution_for):
    # With PrologFlags=Contain, Slurm 26.05 keeps only an extern step, in a folder named by the SLUID.
    cgroup = "/system.slice/slurmstepd.scope/s7H2QX4M9BT400"
    fake_host.path(f"/sys/fs/cgroup{cgroup}/step_extern").mkdir(parents=True)
    fake_host.path("/sys/fs/cgroup/system.slice/slurmstepd.scope/system").mkdir()
    fake_host.write("/run/gpustat/1", "81 5101\n")
    attribution = attribution_for()
    assert shares(attribution.holders(samples())) == {"GPU-1": {"81": 1}}

    fake_host.write("/run/gpustat/2", "80 5102\n")  # one of the two has missed its epilog
    assert attribution.holders(samples()) == {}
    assert "whether job 80, 81 in the job map still runs" in attribution.health()[0].detail

    fake_host.spawn(99, f"{cgroup}/step_extern/slurm", uid=0, argv=["slurmstepd: [81.extern]"])
    assert shares(attribution.holders(samples()), "user") == {"GPU-1": {"user1": 1}}
    assert attribution.health()[0].state == "ok"


def test_only_live_pods_are_charged(fake_host, attribution_for):
    attribution = attribution_for()
    fake_host.pod(100, "live")
    fake_host.checkpoint({100: ["GPU-0", "GPU-1", "0"], 101: ["GPU-1", "GPU-2"]})
    assert shares(attribution.holders(samples())) == {"GPU-0": {"lab/live": 1}, "GPU-1": {"lab/live": 1}}
    fake_host.end(100)
    assert attribution.holders(samples()) == {}


def test_time_sliced_pods_all_appear(fake_host, attribution_for):
    for pid, name in enumerate("abcde", 100):
        fake_host.pod(pid, name)
    devices = {
        100: ["GPU-3::0"],
        101: ["GPU-3::2"],
        102: ["GPU-3::3"],
        103: ["nvidia4/vgpu1"],
        104: ["MIG-2"],
    }
    fake_host.checkpoint(devices, resource="nvidia.com/gpu.shared")
    assert shares(attribution_for().holders(samples({"GPU-3": [GpuProcess(100, 0.9)]}, WITH_MIG))) == {
        "GPU-3": dict.fromkeys(["lab/a", "lab/b", "lab/c"], 0.333333),
        "GPU-6": {"lab/d": 1},
        "MIG-2": {"lab/e": 1},
    }


def test_a_pod_is_charged_even_if_its_processes_are_hidden(fake_host, attribution_for):
    fake_host.end(fake_host.pod(100, "hidden"))
    fake_host.checkpoint({100: ["GPU-0"]})
    fake_host.path(f"/sys/fs/cgroup/kubepods/burstable/pod{pod_uid(100)}").mkdir(parents=True)
    assert shares(attribution_for().holders(samples({"GPU-0": [4242]}))) == {"GPU-0": {"lab/hidden": 1}}


def test_a_pod_that_runs_slurm_keeps_only_its_unallocated_gpus(fake_host, attribution_for):
    fake_host.pod(100, "slurmd")
    fake_host.checkpoint({100: ["GPU-0", "GPU-1"]})
    inner = f"/kubepods/burstable/pod{pod_uid(100)}/{'c' * 64}{slurm_cgroup(7)}/step_batch"
    fake_host.spawn(101, inner, {"SLURM_JOB_ID": 7, "SLURM_JOB_GPUS": 1})
    assert shares(attribution_for().holders(samples())) == {"GPU-0": {"lab/slurmd": 1}, "GPU-1": {"7": 1}}


@pytest.mark.parametrize("damage", ['{"Data": {"PodDev', "[]", ""])
def test_a_damaged_checkpoint_keeps_the_last_allocations(damage, fake_host, attribution_for):
    attribution = attribution_for()
    fake_host.checkpoint({fake_host.pod(100, "a"): ["GPU-0"]})
    before = attribution.holders(samples())
    fake_host.write(CHECKPOINT, damage)
    assert attribution.holders(samples()) == before != {}
    assert "kubelet_internal_checkpoint" in attribution.health()[0].detail


def test_the_mps_server_is_no_tenant(fake_host, attribution_for):
    fake_host.spawn(99, "/system.slice/nvidia-mps.service", argv=["nvidia-cuda-mps-server"])
    running = samples({"GPU-0": [99, fake_host.slurm_job(100, 7)]})
    assert shares(attribution_for().holders(running)) == {"GPU-0": {"7": 1}}


def test_without_an_allocation_use_decides(fake_host, attribution_for):
    processes = [GpuProcess(fake_host.spawn(pid, argv=[f"p{pid}"]), use) for pid, use in ((8, 0.6), (9, 0.2))]
    holders = attribution_for().holders(samples({"GPU-0": processes}))
    assert shares(holders, "workflow") == {"GPU-0": {"user1/p8": 0.75, "user1/p9": 0.25}}


def test_shares_always_sum_to_one(fake_host, attribution_for):
    attribution = attribution_for()
    for pid in range(100, 103):
        fake_host.slurm_job(pid, pid, environ={"SLURM_JOB_GPUS": "0", "SLURM_SHARDS_ON_NODE": 1})
        fake_host.spawn(pid + 3)
    listed = st.lists(st.builds(GpuProcess, st.integers(100, 108), st.none() | st.floats(0, 1)), min_size=1)

    @given(listed, listed)
    def check(allocated, free):
        holders = attribution.holders(samples({"GPU-0": allocated, "GPU-1": free}))
        assert list(holders) == ["GPU-0", "GPU-1"]
        for held in holders.values():
            assert sum(holder.share for holder in held) == pytest.approx(1)
            assert all(holder.share > 0 and holder.owner.workflow for holder in held)
            assert len({holder.owner for holder in held}) == len(held)

    check()


@pytest.mark.parametrize("pids", [[], [4242]])
def test_a_busy_gpu_with_no_visible_owner(pids, attribution_for):
    attribution = attribution_for()
    holders = attribution.holders(samples({"GPU-0": pids}, busy=["GPU-0"]))
    assert holders == {"GPU-0": [Holder(UNATTRIBUTED, 1.0, tuple(pids))]}
    [health] = attribution.health()
    assert health.state == "warning"
    assert "hostPID" in health.detail


def test_the_warning_names_every_gpu_with_no_owner(attribution_for):
    attribution = attribution_for()
    attribution.holders(samples(gpus=WITH_MIG, busy=["GPU-5", "MIG-2"]))
    attribution.holders(samples(gpus=WITH_MIG, busy=["GPU-1"]))
    assert attribution.health()[0].detail.startswith("GPUs 1, 5, 7.2 are in use with no visible owner")


@pytest.mark.parametrize("pids", [[], [4242], [100, 4242]])
def test_an_unattributed_gpu_stays_so_through_a_pause(pids, fake_host, attribution_for):
    attribution = attribution_for()
    fake_host.spawn(100)
    before = attribution.holders(samples({"GPU-0": pids}, busy=["GPU-0"]))
    paused = [replace(sample, reading=Reading(), cause="paused", processes=None) for sample in samples()]
    assert attribution.holders(paused) == attribution.holders(paused) == before
    assert UNATTRIBUTED in [holder.owner for holder in before["GPU-0"]]
    assert attribution.holders(samples()) == attribution.holders(paused) == {}


def test_a_paused_gpu_keeps_its_holders_while_they_live(fake_host, attribution_for):
    attribution, paused = attribution_for(), samples({"GPU-0": None, "GPU-1": None})
    before = attribution.holders(samples({"GPU-0": [fake_host.spawn(100)]}))
    assert attribution.holders(paused) == attribution.holders(paused) == before
    fake_host.end(100)
    fake_host.slurm_job(101, 7, environ={"SLURM_JOB_GPUS": 1})
    assert shares(attribution.holders(paused)) == {"GPU-1": {"7": 1}}
