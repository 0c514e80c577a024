"""Finds what a process runs: its script or program, and its image or Python environment.

No other argument of a command line is kept.
"""

import os
import posixpath
import re
from collections.abc import Sequence
from posixpath import basename

from msgspec import Struct

from ..procfs import Procfs
from .claims import SCHEDULER, SCRIPT, Fact

PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"})
LAUNCHERS = frozenset(
    {"torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate", "deepspeed"}
    | {"deepspeed.launcher.launch", "horovodrun", "mpirun", "mpiexec", "orted", "prted", "prterun"}
    | {"hydra_pmi_proxy"}
)
_WRAPPERS = frozenset({"conda", "pip", "warpwatch", "warpwatch.cli", "nvitop", "gpustat", "wandb"})
_INTERPRETERS = SHELLS | {"julia", "node", "perl", "ruby", "Rscript", "lua", "luajit"}
_SCRIPT = re.compile(r"[^-].*\.(sh|bash|jl|m?js|pl|rb|R|lua)")
# Python's flags without a value, then at most one that takes a value, attached or not.
_PYTHON_OPTION = re.compile(r"-[^-cmWX]*(?:([cmWX])(.*))?", re.DOTALL)
# VLLM::Worker_TP0, sglang::scheduler, ray::Learner.step. What follows the colons changes as it runs.
_WORKER_TITLE = re.compile(r"([A-Za-z][\w-]*)::")
_RAY_WORKERS = ("/ray/_private/workers/default_worker.py", "/ray/_private/workers/setup_worker.py")
IMAGE_VARIABLES = (
    "APPTAINER_CONTAINER",
    "SINGULARITY_CONTAINER",
    "SLURM_SPANK__SLURM_SPANK_OPTION_pyxis_container_image",
    "SPANK__SLURM_SPANK_OPTION_pyxis_container_image",
    "_SLURM_SPANK_OPTION_pyxis_container_image",
    "PYXIS_CONTAINER_IMAGE",
)
_ENVIRONMENT_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX")
PACKAGE_VARIABLES = (*IMAGE_VARIABLES, *_ENVIRONMENT_VARIABLES, "ENROOT_PID", "PATH")

# Enroot spells an image [docker://][USER@][REGISTRY#]NAME.
_SCHEME_AND_LOGIN = re.compile(r"^(\w+://)?([^/#@]*@(?!sha256:))?")


class Program(Struct, frozen=True, gc=False):
    """The script, module or executable that a process runs."""

    name: str = ""
    script: bool = False  # the name is a script's or module's, not an executable's
    worker: bool = False  # started by Python's multiprocessing, so its parent has the name
    titled: bool = False  # a framework's helper, which has only the framework's name

    @property
    def generic(self) -> bool:
        """Whether it only starts, or waits on, the real work."""
        name = self.name
        return name in SHELLS or name in LAUNCHERS or name in _WRAPPERS or bool(PYTHON.fullmatch(name))


def program_of(arguments: Sequence[str], executable: str = "") -> Program:
    """Find the program in a command line."""
    if len(arguments) == 1 and arguments[0] != executable:
        arguments = arguments[0].split()  # a process title is one string, and may quote arguments
    if not arguments:
        return Program()
    name = basename(arguments[0]).strip("-:")
    if title := _WORKER_TITLE.match(arguments[0]):
        return Program(title[1].lower(), titled=True)
    if name == "raylet":
        return Program("ray", titled=True)
    if PYTHON.fullmatch(name):
        return _python_program(name, arguments[1:])
    if name in _INTERPRETERS and len(arguments) > 1 and _SCRIPT.fullmatch(arguments[1]):
        return Program(basename(arguments[1]), script=name not in SHELLS)
    return Program(name)


def _python_program(python: str, arguments: Sequence[str]) -> Program:
    rest = iter(arguments)
    for argument in rest:
        if argument == "-":
            break
        if argument.endswith(_RAY_WORKERS):  # until it sets its title
            return Program("ray", titled=True)
        if not argument.startswith("-"):
            return Program(basename(argument.rstrip("/")) or python, script=True)
        option = _PYTHON_OPTION.fullmatch(argument)
        if argument == "--check-hash-based-pycs":
            next(rest, "")
        elif option and option[1]:
            value = option[2] or next(rest, "")
            if option[1] == "m":
                return Program(value or python, script=True)
            if option[1] == "c":
                return Program(python, worker="from multiprocessing." in value)
    return Program(python)


def package_of(proc: Procfs, pid: int, command: str, environ: dict[str, str]) -> Fact | None:
    """Find a process's package, as far as the process shows: its image, or else its Python environment."""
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
    if "/" in command:
        called = posixpath.join(proc.link(pid, "cwd"), command)
    else:
        called = _on_path(proc, pid, command, environ.get("PATH", "")) if PYTHON.fullmatch(command) else ""
    if prefix := _prefix(called):
        return Fact(prefix, "the path of its interpreter", SCRIPT)
    for name in _ENVIRONMENT_VARIABLES:
        if name in environ:
            return Fact(environ[name], name, SCRIPT)
    if prefix := _prefix(proc.link(pid, "exe")):
        return Fact(prefix, "the path of its interpreter", SCRIPT)
    return None


def _on_path(proc: Procfs, pid: int, command: str, search_path: str) -> str:
    """Find a command as the process's shell did, or return "" if that cannot be told."""
    for folder in search_path.split(":") if search_path else ():
        path = posixpath.join(proc.link(pid, "cwd"), folder, command)
        try:
            os.lstat(f"{proc.path}/{pid}/root/{path}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:  # such as a home on NFS that root may not read
            break
        return path
    return ""


def _prefix(interpreter: str) -> str:
    folder, name = posixpath.split(posixpath.normpath(interpreter))
    if not folder.startswith("/") or not PYTHON.fullmatch(name):
        return ""
    prefix = folder.removesuffix("/bin")
    return f"{folder}/{name}" if prefix in ("", "/usr", "/usr/local") else prefix
