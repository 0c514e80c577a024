"""The end-of-job mail on a real Slurm. A script of the test's stands in for `mail`, so nothing is sent."""

import pwd
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import slurm
from tests.support.waiting import wait_for

RECIPE = Path(__file__).parents[2] / "deploy/slurm/job-mail.sh"


def test_the_mail_has_the_jobs_figures_and_a_failure_drains_nothing(tmp_path, home, warpwatch, monkeypatch):
    if reason := slurm.why_not():
        pytest.skip(reason)
    user = pwd.getpwuid(slurm.JOB_UID).pw_name
    rows = "".join(f"{1_767_225_600 + 60 * n},0,1,segment,{user},east,0\n" for n in range(61))
    (tmp_path / "r.csv").write_text("timestamp,gpu,job,workflow,user,cluster,gpu_util\n" + rows)
    warpwatch("replay", tmp_path / "r.csv")
    config, inbox = tmp_path / "job-mail.toml", tmp_path / "inbox"
    config.write_text(f'home = "{home}"\n')
    recipe = RECIPE.read_text().replace(
        "/opt/warpwatch/bin/warpwatch", str(Path(sys.executable).with_name("warpwatch"))
    )
    recipe = recipe.replace("/usr/bin/mail", f"{tmp_path}/mail").replace(
        "/etc/warpwatch/job-mail.toml", str(config)
    )
    mail = f'#!/bin/sh\n{{ echo "$@"; cat; }} >{inbox}.new && mv {inbox}.new {inbox}\n'
    for name, text in (("job-mail.sh", recipe), ("mail", mail)):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setattr(slurm, "CONFIG", slurm.CONFIG.replace("/bin/true", f"{tmp_path}/job-mail.sh"))

    def mail_of_a_job(cluster):
        inbox.unlink(missing_ok=True)
        cluster.submit("--gres=gpu:1", "--mail-type=END", "--mail-user=owner", "--wrap=true")
        wait_for(inbox.exists, step=0.2)
        return inbox.read_text()

    with tempfile.TemporaryDirectory() as folder, closing(slurm.Slurm(folder)) as cluster:
        cluster.start()
        text = mail_of_a_job(cluster)
        assert "Job_id=1" in text and "Job 1: segment" in text and "never used" in text
        config.write_text("this is not valid")
        [subject] = mail_of_a_job(cluster).splitlines()
        assert "Job_id=2" in subject
        wait_for(lambda: cluster.run("sinfo", "-ho", "%t") == "idle", step=0.2)
