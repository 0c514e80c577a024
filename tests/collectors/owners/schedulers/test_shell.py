"""Launches: a process with the ranks and workers that it started."""

import pytest


def test_ranks_and_workers_share_a_launch(fake_host, attribution_for):
    fake_host.spawn(90, argv=["-bash"])
    fake_host.spawn(91, argv=["python", "/env/bin/torchrun", "train.py"], parent=90)
    for rank in (0, 1):
        fake_host.spawn(100 + rank, environ={"RANK": rank, "LOCAL_RANK": rank}, parent=91)
    spawned = ["python", "-c", "from multiprocessing.spawn import spawn_main; spawn_main()"]
    fake_host.spawn(102, argv=spawned, parent=101)
    fake_host.spawn(103, environ={"WANDB_PROJECT": "not for a plain process"}, parent=90)
    attribution = attribution_for()
    first, second, worker, other = map(attribution.identify, range(100, 104))
    assert first.owner == second.owner == worker.owner
    assert (first.rank, second.rank, first.cgroup) == (0, 1, "")
    assert other.owner.workflow == first.owner.workflow == "user1/train.py"
    assert len({first.owner.job, other.owner.job, attribution_for(host="node8").identify(100).owner.job}) == 3


def test_a_launch_over_several_hosts_is_one_job(fake_host, attribution_for):
    rendezvous = {"WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 2, "MASTER_ADDR": "node7", "MASTER_PORT": 29500}
    here = attribution_for().identify(fake_host.spawn(100, environ=rendezvous))
    there = attribution_for(host="node8").identify(fake_host.spawn(200, environ=rendezvous, start=1300))
    other = attribution_for().identify(fake_host.spawn(300, environ=rendezvous | {"MASTER_PORT": 29501}))
    assert here.owner == there.owner != other.owner


def test_a_retitled_process_keeps_its_parents_names(fake_host, attribution_for):
    fake_host.spawn(99, environ={"WARPWATCH_TEAM": "serving"}, argv=["python", "serve.py"])
    fake_host.spawn(100, environ=b"\0" * 99, argv=["Engine::Core"], parent=99)
    attribution = attribution_for()
    assert attribution.identify(100).owner == attribution.identify(99).owner


RAYLET = "/env/lib/python3.12/site-packages/ray/core/src/ray/raylet/raylet"
RAY_WORKERS = ["ray::Learner.step", "ray::IDLE", "python -u /env/ray/_private/workers/default_worker.py"]


@pytest.mark.parametrize("blanked", [True, False])  # setproctitle spares the environment under SPT_NOENV
@pytest.mark.parametrize(
    ("parents", "workers", "workflow"),
    [
        (
            ["python /env/bin/vllm serve m", "VLLM::EngineCore"],
            ["VLLM::Worker_TP0", "VLLM::Worker_TP1"],
            "vllm",
        ),
        (["VLLM::APIServer", "VLLM::EngineCore_DP0"], ["VLLM::Worker_TP0", "VLLM::Worker_TP1"], "vllm"),
        (
            ["python -m sglang.launch_server"],
            ["sglang::scheduler_TP0", "sglang::scheduler_TP1"],
            "sglang.launch_server",
        ),
        (["python tune.py", RAYLET], RAY_WORKERS, "tune.py"),
        ([RAYLET], RAY_WORKERS, "ray"),  # after `ray start`
        (["python rl.py", "VLLM::EngineCore", RAYLET], ["ray::RayWorkerWrapper"] * 2, "rl.py"),
    ],
)
def test_titled_workers_belong_to_their_launch(
    parents, workers, workflow, blanked, fake_host, attribution_for
):
    def spawn(pid, command, parent):
        environ = b"\0" * 99 if blanked and "::" in command else {"HOME": "/home/user1"}
        return fake_host.spawn(pid, environ=environ, argv=command.split(), parent=parent)

    shell, attribution, launches = spawn(90, "-bash", 1), attribution_for(), set()
    for first in (100, 200):
        chain = [shell]
        for pid, command in enumerate(parents, first):
            chain.append(spawn(pid, command, chain[-1]))
        pids = [spawn(pid, command, chain[-1]) for pid, command in enumerate(workers, first + 10)]
        [owner] = {attribution.explain(pid, 30).owner for pid in (*pids, *chain[1:])}
        assert owner.workflow == f"user1/{workflow}"
        launches.add(owner.job)
    assert len(launches) == 2
