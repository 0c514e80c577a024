import pytest

from warpwatch.collectors.owners.claims import is_default_job_name

PORTALS = [
    "sys/dashboard/sys/jupyter",
    "ondemand/sys/dashboard/sys/bc_desktop/gpu",
    "sys/dashboard/dev/my_app",
    "sys/dashboard/usr/user1/rstudio",
    "sys-dashboard-sys-jupyter",
    "spawner-jupyterhub",
    "jupyterhub",
]


@pytest.mark.parametrize("name", [None, "", " ", "bash", "/usr/bin/zsh", "STDIN", "python3.12", *PORTALS])
def test_default_job_names(name):
    assert is_default_job_name(name)


@pytest.mark.parametrize("name", ["segment", "bash-eval", "dashboard", "sys/train", "jupyterhub-load-test"])
def test_chosen_job_names(name):
    assert not is_default_job_name(name)


@pytest.mark.parametrize("name", PORTALS)
def test_two_users_notebooks_do_not_merge(name, fake_host, attribution_for):
    fake_host.slurm_job(100, 7, name, argv=["python", "-m", "ipykernel_launcher"])
    fake_host.slurm_job(101, 8, name, argv=["python", "unet.py"], uid=5102)
    workflows = [attribution_for().identify(pid).owner.workflow for pid in (100, 101)]
    assert workflows == ["user1/ipykernel_launcher", "user2/unet.py"]
