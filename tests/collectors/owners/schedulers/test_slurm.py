"""Which GPUs and which array task a Slurm job is, by the rules of Slurm 25.11's source."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.fake_host import GPUS, pod_uid, samples, shares, slurm_cgroup
from warpwatch.collectors.owners.claims import Place
from warpwatch.collectors.owners.schedulers.slurm_gres import GresConfig
from warpwatch.collectors.owners.schedulers.slurm_numbers import SlurmNumbers
from warpwatch.core.records import Gpu

FOUR = GPUS[:4]  # minors 2, 3, 0, 1
MIG_FIRST = [
    *(Gpu(uuid=f"MIG-{n}", index=0, minor=0, parent="GPU-0", instance=n, share=0.5) for n in (1, 2)),
    *(Gpu(uuid=f"GPU-{n}", index=n, minor=n) for n in (1, 2)),
]
MODELS = ["NVIDIA T400", "NVIDIA A100 80GB PCIe", "NVIDIA L40S", "NVIDIA A100 80GB PCIe"]
MIXED = [Gpu(uuid=f"GPU-{n}", index=n, minor=n, model=model) for n, model in enumerate(MODELS)]
BY_FILE = "Name=gpu File=/dev/nvidia[0-3]"
CAPS = "/dev/nvidia0,/dev/nvidia-caps/nvidia-cap"
BY_NODE = f"NodeName=gpu[01-04] {BY_FILE}\nNodeName=big1 AutoDetect=nvml"


def order(fake_host, attribution, gpus, environ=None):
    """The GPUs of four idle jobs that hold the numbers 0 to 3, with "-" where none is charged."""
    for number in range(4):
        fake_host.slurm_job(100 + number, 10 + number, environ={"SLURM_JOB_GPUS": number} | (environ or {}))
    held = shares(attribution.holders(samples(gpus=gpus)))
    names = ("+".join(uuid for uuid in held if str(job) in held[uuid]) for job in range(10, 14))
    return " ".join(name.removeprefix("GPU-") or "-" for name in names)


@pytest.mark.parametrize(
    ("gpus", "gres", "counts", "expected"),
    [
        (FOUR, "AutoDetect=nvml", "", "0 1 2 3"),
        (FOUR, "AutoDetect=nvidia", "gpu:4", "2 3 0 1"),  # it gives no links, so the files' order stays
        (FOUR, BY_FILE, "", "2 3 0 1"),
        (FOUR, "Name=gpu File=/dev/nvidia3\nname=GPU \\\r\n file=/dev/nvidia0", "", "1 2 - -"),
        (FOUR, f"AutoDetect=nvml\nNodeName=node[5-9] AutoDetect=off {BY_FILE}", "", "2 3 0 1"),
        (FOUR, f"AutoDetect=nvml\nNodeName=other AutoDetect=off {BY_FILE}", "gpu:4", "0 1 2 3"),
        (FOUR, "AutoDetect=nvml\nName=gpu File=/dev/nvidia[1-3]", "", "0 1 3 -"),
        (FOUR, "AutoDetect=nvml", "gpu:a100:3(S:0),shard:8", "0 2 3 -"),  # the lowest files are kept
        (
            FOUR,
            "Name=gpu MultipleFiles=/dev/nvidia3,/dev/dri/card1\nName=gpu File=/dev/nvidia0",
            "",
            "1 2 - -",
        ),
        (
            FOUR,
            "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]",
            "gpu:b:2,gpu:a:1",
            "0 1 2 -",
        ),
        (MIXED, "AutoDetect=nvml", "gpu:l40s:1,gpu:a100_80gb:2", "1 2 3 -"),
        (MIG_FIRST, "AutoDetect=nvml", "", "1 2 MIG-1 MIG-2"),  # instances have no links, and sort last
        (MIG_FIRST, "AutoDetect=nvml", "gpu:a100:2,gpu:3g.40gb:2", "1 2 MIG-1 MIG-2"),
        (MIG_FIRST, "AutoDetect=nvml", "gpu:3g.40gb:2", "- - - -"),
        (
            MIG_FIRST,
            f"Name=gpu MultipleFiles={CAPS}[21-22]\nName=gpu MultipleFiles={CAPS}[12-13]",
            "",
            "MIG-2 MIG-1 - -",
        ),
        (FOUR, "", "", "- - - -"),
        (MIXED, "", "", "0 1 2 3"),  # NVML's order is also the files'
    ],
)
def test_the_order_of_a_nodes_numbers(gpus, gres, counts, expected, fake_host, attribution_for):
    fake_host.write("/etc/slurm/gres.conf", gres)
    fake_host.write(
        "/etc/slurm/slurm.conf", f"NodeName=DEFAULT Gres={counts}\nNodeName=node[1-9]" * bool(counts)
    )
    attribution = attribution_for()
    assert order(fake_host, attribution, gpus) == expected
    assert attribution.health()[0].state == ("warning" if "-" in expected.split() else "ok")


def test_before_23_02_7_mig_instances_kept_their_cards_place(fake_host, attribution_for):
    fake_host.write("/usr/lib64/libslurm.so.39", "")
    attribution = attribution_for()
    assert order(fake_host, attribution, MIG_FIRST) == "- - - -"
    held = shares(attribution.holders(samples({"GPU-1": [102]}, MIG_FIRST)))
    assert held == {"MIG-1": {"10": 1}, "MIG-2": {"11": 1}, "GPU-1": {"12": 1}, "GPU-2": {"13": 1}}


@pytest.mark.parametrize("told_by", ["variable", "slurm.conf", "slurmd", "nothing"])
def test_gres_conf_goes_by_slurms_name_for_the_node(told_by, fake_host, attribution_for):
    fake_host.write("/etc/slurm/gres.conf", BY_NODE)
    if told_by == "slurm.conf":
        fake_host.write("/etc/slurm/slurm.conf", "NodeName=gpu[01-04] NodeHostname=node[5-8]")
    if told_by == "slurmd":
        fake_host.spawn(50, "/system.slice/slurmd.service", uid=0, argv=["slurmd", "-D", "-Ngpu03"])
        fake_host.write("/proc/50/comm", "slurmd\n")
    environ = {"SLURMD_NODENAME": "gpu03"} if told_by == "variable" else {}
    assert order(fake_host, attribution_for(), FOUR, environ) == (
        "- - - -" if told_by == "nothing" else "2 3 0 1"
    )


def test_without_gres_conf_one_jobs_use_settles_the_others_gpus(fake_host, attribution_for):
    fake_host.path("/etc/slurm/gres.conf").unlink()
    attribution = attribution_for()
    assert order(fake_host, attribution, FOUR) == "- - - -"
    assert "which GPUs Slurm gave to job" in attribution.health()[0].detail
    attribution.holders(samples({"GPU-2": [100]}, FOUR))
    assert order(fake_host, attribution, FOUR) == "2 3 0 1"
    assert attribution.health()[0].state == "ok"


def test_use_that_fits_no_known_order_leaves_the_rest_uncharged(fake_host, attribution_for):
    fake_host.path("/etc/slurm/gres.conf").unlink()
    attribution = attribution_for()
    assert order(fake_host, attribution, MIXED) == "0 1 2 3"
    attribution.holders(samples({"GPU-1": [100]}, MIXED))
    assert order(fake_host, attribution, MIXED) == "1 - - -"
    assert attribution.health()[0].state == "warning"


def test_a_job_that_holds_every_gpu_needs_no_order(fake_host, attribution_for):
    fake_host.path("/etc/slurm/gres.conf").unlink()
    fake_host.slurm_job(100, 7, environ={"SLURM_JOB_GPUS": "0,1,2,3"})
    assert len(attribution_for().holders(samples(gpus=FOUR))) == 4


def test_a_job_that_uses_another_gpu_than_gres_conf_says_is_charged_only_that(fake_host, attribution_for):
    attribution = attribution_for()
    fake_host.slurm_job(100, 7, environ={"SLURM_JOB_GPUS": 0})
    fake_host.slurm_job(101, 8, environ={"SLURM_JOB_GPUS": 1})
    assert shares(attribution.holders(samples({"GPU-2": [100]}))) == {"GPU-1": {"8": 1}, "GPU-2": {"7": 1}}
    assert "to job 7," in attribution.health()[0].detail


@settings(max_examples=50)
@given(
    st.permutations(range(6)), st.booleans(), st.lists(st.integers(0, 2), min_size=6, max_size=6), st.data()
)
def test_no_job_is_ever_given_anothers_gpu(minors, by_file, job_of_number, data):
    gpus = [Gpu(uuid=f"GPU-{index}", index=index, minor=minor) for index, minor in enumerate(minors)]
    truth = [gpu.uuid for gpu in sorted(gpus, key=lambda gpu: gpu.minor if by_file else gpu.index)]
    held = [frozenset(n for n in range(6) if job_of_number[n] == job) for job in job_of_number]
    places = [Place("slurm", str(job)) for job in job_of_number]
    numbers, used = SlurmNumbers(), data.draw(st.sets(st.integers(0, 5)))
    numbers.observe((places[n], tuple(f"slurm:{number}" for number in held[n]), truth[n]) for n in used)
    for n in range(6):
        found, complete = numbers.find(places[n], held[n], GresConfig(), gpus)
        right = {truth[number] for number in held[n]}
        assert {truth[number] for number in held[n] & used} <= found <= right
        assert complete == (found == right)


@pytest.mark.parametrize(
    ("step", "variables", "held"),
    [
        ("batch", {"SLURM_JOB_GPUS": "4,5", "CUDA_VISIBLE_DEVICES": "0,1"}, "GPU-4 GPU-5"),
        ("batch", {"SLURM_STEP_GPUS": "0,1"}, ""),  # of the step that called sbatch
        ("interactive", {"SLURM_JOB_GPUS": "1", "SLURM_STEP_GPUS": "6"}, "GPU-1"),
        (0, {"SLURM_STEP_GPUS": "6", "CUDA_VISIBLE_DEVICES": "0"}, "GPU-6"),
        (0, {"SLURM_JOB_GPUS": "5,6", "SLURM_STEP_GPUS": "6"}, "GPU-5 GPU-6"),
        (0, {"SLURM_JOB_GPUS": "1", "SLURM_STEP_GPUS": "6"}, "GPU-6"),  # of the job that called salloc
        (0, {"SLURM_JOB_NUM_NODES": 2, "SLURM_JOB_GPUS": "0,3", "SLURM_STEP_GPUS": "3"}, "GPU-3"),
        ("batch", {"SLURM_JOB_GPUS": "8", "CUDA_VISIBLE_DEVICES": "GPU-2"}, "GPU-2"),
        ("batch", {"SLURM_JOB_GPUS": "1,5", "CUDA_VISIBLE_DEVICES": "0,GPU-2"}, "GPU-1 GPU-2"),
        ("batch", {"SLURM_JOB_GPUS": "99,x,,-1", "CUDA_VISIBLE_DEVICES": "0"}, ""),
    ],
)
def test_only_a_steps_own_variables_count(step, variables, held, fake_host, attribution_for):
    fake_host.slurm_job(100, 7, step=step, environ=variables)
    assert list(attribution_for().holders(samples())) == held.split()


def test_a_job_with_no_batch_step_here_has_anothers_job_gpus(fake_host, attribution_for):
    fake_host.path(f"/sys/fs/cgroup{slurm_cgroup(7)}/step_0").mkdir(parents=True)
    fake_host.slurm_job(100, 7, step=0, environ={"SLURM_JOB_GPUS": "0,1"})
    assert attribution_for().holders(samples()) == {}


def test_without_cgroups_the_title_names_the_step(fake_host, attribution_for):
    fake_host.spawn(99, "/system.slice/slurmd.service", uid=0, argv=["slurmstepd: [7.batch]"])
    fake_host.spawn(100, "/system.slice/slurmd.service", {"SLURM_JOB_ID": 7, "SLURM_STEP_GPUS": 0}, parent=99)
    assert attribution_for().holders(samples()) == {}


TASK = {"SLURM_ARRAY_JOB_ID": 5, "SLURM_ARRAY_TASK_ID": 3}
SCATTERED = {"SLURM_ARRAY_TASK_ID": 3, "HOME": "/home/user1", "SLURM_ARRAY_JOB_ID": 5}


@pytest.mark.parametrize(
    ("job", "variables", "output", "alias"),
    [
        (9, TASK, "slurm-5_3.out", "5_3"),
        (9, TASK, "log", "5_3"),
        (9, TASK, "slurm-9.out", "5_3"),
        (9, SCATTERED, "slurm-9.out", ""),
        (9, SCATTERED, "log-5-3", "5_3"),  # of an array that another's task submitted
        (5, SCATTERED, "log", "5_3"),
    ],
)
def test_a_job_that_a_task_submitted_is_no_task(job, variables, output, alias, fake_host, attribution_for):
    fake_host.slurm_job(99, job, environ=variables, argv=["/bin/bash", f"/spool/job{job:05}/slurm_script"])
    fake_host.path("/proc/99/fd").mkdir()
    fake_host.path("/proc/99/fd/1").symlink_to(f"/home/user1/{output}")
    running = samples({"GPU-0": [fake_host.slurm_job(100, job, step=0, environ=SCATTERED)]})
    identity = attribution_for().explain(100, 30)
    assert (identity.owner.alias, identity.details.get("parent", "")) == (alias, alias[:1])
    assert attribution_for().holders(running)["GPU-0"][0].owner == identity.owner


def test_of_two_jobs_with_one_alias_the_first_is_the_task(fake_host, attribution_for):
    pids = [fake_host.slurm_job(pid, job, step=0, environ=TASK) for pid, job in ((100, 10), (101, 9))]
    held = shares(attribution_for().holders(samples({"GPU-0": pids[:1], "GPU-1": pids[1:]})), "alias")
    assert held == {"GPU-0": {"": 1}, "GPU-1": {"5_3": 1}}
    assert [attribution_for().explain(pid, 30).owner.alias for pid in pids] == ["", "5_3"]


@pytest.mark.parametrize(
    "pod",
    [
        f"/kubepods/pod{pod_uid(50)}",
        f"/kubepods/burstable/pod{pod_uid(50)}",
        f"/../../../burstable/pod{pod_uid(50)}",  # from the daemon's own cgroup namespace
        f"/kubepods.slice/kubepods-pod{pod_uid(50).replace('-', '_')}.slice",
        f"/kubepods/pod{pod_uid(50)}/{'c' * 64}",
    ],
)
def test_slurm_in_a_pod_goes_by_the_pods_files_and_gpus(pod, fake_host, attribution_for):
    fake_host.write("/etc/slurm/slurm.conf", "ClusterName=host")
    fake_host.pod(50, "worker-3", argv=["slurmd"])
    fake_host.write("/proc/50/comm", "slurmd\n")
    fake_host.write("/proc/50/root/etc/slurm/slurm.conf", "Include /etc/site.conf")
    fake_host.write("/proc/50/root/etc/site.conf", "ClusterName=pods")
    fake_host.write("/proc/50/root/etc/slurm/gres.conf", "AutoDetect=nvidia")
    fake_host.checkpoint({50: ["GPU-5", "GPU-6"]})  # minors 7 and 4
    fake_host.spawn(100, f"{pod}{slurm_cgroup(7)}/step_batch", {"SLURM_JOB_ID": 7, "SLURM_JOB_GPUS": 0})
    holders = attribution_for().holders(samples())
    assert shares(holders) == {"GPU-5": {"lab/worker-3": 1}, "GPU-6": {"7": 1}}
    assert (holders["GPU-6"][0].owner.cluster, holders["GPU-6"][0].owner.user) == ("pods", "user1")


@pytest.mark.parametrize(("own_pod", "cluster"), [(50, "pods"), (51, "host")])
def test_a_pods_slurmd_speaks_for_the_host_only_from_the_daemons_own_pod(
    own_pod, cluster, fake_host, attribution_for
):
    fake_host.spawn("self", f"/kubepods/pod{pod_uid(own_pod)}/{'d' * 64}")
    fake_host.pod(50, "worker-3", argv=["slurmd", "-f", "/site/slurm.conf"])
    fake_host.write("/proc/50/comm", "slurmd\n")
    fake_host.write("/proc/50/root/site/slurm.conf", "ClusterName=pods")
    fake_host.write("/etc/slurm/slurm.conf", "ClusterName=host")
    assert attribution_for().identify(fake_host.slurm_job(100, 7)).owner.cluster == cluster
