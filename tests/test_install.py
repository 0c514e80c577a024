"""What users install runs outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
RECORDING = "timestamp,gpu,workflow,sm_active,sm_occupancy\n0,0,mine,0.2,0.1\n3600,0,mine,0.2,0.1\n"


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_install_holds_every_file_and_runs_elsewhere(route, tmp_path):
    def run(*command, **options):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    pip, offline = (sys.executable, "-m", "pip"), ("--no-deps", "--no-build-isolation", "--no-index")
    run("git", "clone", "--quiet", ROOT, "clone")
    source = f"git+file://{tmp_path}/clone"
    if route == "wheel":
        run(*pip, "wheel", *offline, "./clone")
        (source,) = tmp_path.glob("*.whl")
    run(*pip, "install", *offline, "--no-compile", "--target", "site", source)

    installed = tmp_path / "site/warpwatch"
    folders = [folder.name for folder in installed.iterdir()]
    tracked = run("git", "-C", "clone", "ls-files", *folders).split()
    assert len(folders) == 11
    assert [name for name in tracked if not (installed / name).exists()] == []
    shutil.rmtree(tmp_path / "clone")

    # Without `site`, the libraries are found but the editable install's hook is not.
    env = os.environ | {"PYTHONPATH": f"{tmp_path}/site:{sysconfig.get_path('purelib')}"}
    (tmp_path / "r.csv").write_text(RECORDING)
    run(sys.executable, "-S", "site/bin/warpwatch", "replay", "r.csv", env=env)
    assert "mine " in run(sys.executable, "-S", "site/bin/warpwatch", "top", "--since", "all", env=env)
