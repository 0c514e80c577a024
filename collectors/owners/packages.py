"""A process's package, as far as the process itself shows: its image, or else its Python environment."""

import posixpath
import re

from ..procfs import Procfs
from .claims import SCHEDULER, SCRIPT, Fact
from .programs import PYTHON

IMAGE_VARIABLES = (
    "APPTAINER_CONTAINER",
    "SINGULARITY_CONTAINER",
    "SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_container_image",
    "SPANK__SLURM_SPANK_OPTION_pyxis_container_image",
    "_SLURM_SPANK_OPTION_pyxis_container_image",
    "PYXIS_CONTAINER_IMAGE",
)
_ENVIRONMENT_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX")
VARIABLES = (*IMAGE_VARIABLES, *_ENVIRONMENT_VARIABLES, "ENROOT_PID")

# Enroot spells an image [docker://][USER@][REGISTRY#]NAME.
_SCHEME_AND_LOGIN = re.compile(r"^(\w+://)?([^/#@]*@(?!sha256:))?")


def package_of(proc: Procfs, pid: int, command: str, environ: dict[str, str]) -> Fact | None:
    for name in IMAGE_VARIABLES:
        if image := environ.get(name):
            return Fact(_SCHEME_AND_LOGIN.sub("", image).replace("#", "/"), name, SCHEDULER)
    if "ENROOT_PID" in environ and (folder := _root_folder(proc.read(pid, "mountinfo"))):
        return Fact(folder, "the root folder of its Enroot container", SCHEDULER)
    return _python_environment(proc, pid, command, environ)


def _root_folder(mountinfo: str) -> str:
    mounts = (line.split() for line in mountinfo.split("\n"))
    return next((posixpath.basename(mount[3]) for mount in mounts if mount[4:5] == ["/"]), "")


def _python_environment(proc: Procfs, pid: int, command: str, environ: dict[str, str]) -> Fact | None:
    # A virtual environment's interpreter is a link, so only the path it was called by names it.
    called = posixpath.join(proc.link(pid, "cwd"), command) if "/" in command else ""
    if prefix := _prefix(called):
        return Fact(prefix, "the path of its interpreter", SCRIPT)
    for name in _ENVIRONMENT_VARIABLES:
        if name in environ:
            return Fact(environ[name], name, SCRIPT)
    if prefix := _prefix(proc.link(pid, "exe")):
        return Fact(prefix, "the path of its interpreter", SCRIPT)
    return None


def _prefix(interpreter: str) -> str:
    folder, name = posixpath.split(posixpath.normpath(interpreter))
    if not folder.startswith("/") or not PYTHON.fullmatch(name):
        return ""
    prefix = folder.removesuffix("/bin")
    return f"{folder}/{name}" if prefix in ("", "/usr", "/usr/local") else prefix
