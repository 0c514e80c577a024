"""Releases as users install them: a wheel in an environment that holds only what the wheel asks for."""

import os
import subprocess
import sys
import venv
from importlib.metadata import Distribution, distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index", "--quiet")


def git(*arguments):
    """The output of git in this checkout. The test is skipped if that fails."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    result = subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True)
    if result.returncode:
        pytest.skip(f"this clone cannot `git {' '.join(arguments)}`: {result.stderr.decode().strip()}")
    return result.stdout


class Install:
    """Call it to run its `warpwatch`, which must succeed. `source` is anything that pip builds a wheel from."""

    def __init__(self, source, folder, extras=("postgres",)):
        self.folder, self.command = folder, [folder / "bin/warpwatch"]
        venv.create(folder, symlinks=True)
        (self.site,) = folder.glob("lib/python*/site-packages")
        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
        subprocess.run([*pip, "wheel", *OFFLINE, "--wheel-dir", folder, source], check=True)
        into = ["--python", folder / "bin/python", "install", "--no-compile"]
        subprocess.run([*pip, *into, *OFFLINE, *folder.glob("*.whl")], check=True)
        self._link_requirements(Distribution.at(*self.site.glob("*.dist-info")), extras)

    def _link_requirements(self, package, extras):
        """Takes them from the tests' environment, since there may be no index."""
        for needed in map(Requirement, package.requires or ()):
            if needed.marker and not any(needed.marker.evaluate({"extra": each}) for each in ("", *extras)):
                continue
            found = distribution(needed.name)
            links = {self.site / path.parts[0]: path.parts[0] for path in found.files}
            links |= {
                self.folder / "bin" / path.name: path for path in found.files if "bin" in path.parts[-2:-1]
            }
            new = {link: path for link, path in links.items() if not link.exists()}
            for link, path in new.items():
                link.symlink_to(found.locate_file(path))
            if new or needed.extras:
                self._link_requirements(found, needed.extras)

    def __call__(self, *arguments, env=None):
        command = [*self.command, *map(str, arguments)]
        result = subprocess.run(
            command, capture_output=True, text=True, cwd=self.folder, env=os.environ | (env or {})
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout


@pytest.fixture
def install(tmp_path):
    """`install()` takes the working tree's tracked files, and `install(commit)` an earlier release's."""

    def run(commit=None):
        source = tmp_path / f"source-{commit}"
        source.mkdir()
        if commit:
            archive = git("archive", commit)
        else:
            pack = ["tar", "-cC", ROOT, "--null", "--ignore-failed-read", "-T", "-"]
            archive = subprocess.check_output(pack, input=git("ls-files", "-z"))
        subprocess.run(["tar", "-xC", source], input=archive, check=True)
        return Install(source, tmp_path / f"install-{commit}")

    return run
