"""Keeps a copy of the probe beside the socket, so that one folder on PYTHONPATH switches it on."""

import hashlib
import os
import shutil
import stat
from pathlib import Path

from ... import probe
from ...probe.link import PUBLISHED_PREFIX
from ...probe.wire import SOCKET_NAME

PACKAGE = "warpwatch_probe"
_SOURCE = Path(probe.__file__).parent


def publish_probe(socket_path: Path) -> None:
    """Copy the probe into the socket's folder.

    Each version has a folder of its own, which running jobs go on using after an upgrade.
    """
    folder = socket_path.parent
    if folder.stat().st_mode & stat.S_IWOTH:
        raise PermissionError(f"anyone may write to {folder}")
    paths = sorted([*_SOURCE.glob("*.py"), *_SOURCE.glob("tracing/*.py")])
    modules = {str(path.relative_to(_SOURCE)): path.read_bytes() for path in paths}
    version = PUBLISHED_PREFIX + hashlib.sha256(repr(modules).encode()).hexdigest()[:12]
    if not (folder / version).exists():
        draft = folder / ".draft"
        shutil.rmtree(draft, ignore_errors=True)
        for package in (draft, draft / "tracing"):
            package.mkdir()
            package.chmod(0o755)
        for name, content in modules.items():
            _write(draft / name, content)
        draft.rename(folder / version)
    _point(folder / PACKAGE, version)
    _write(folder / "sitecustomize.py", (_SOURCE / "boot/sitecustomize.py").read_bytes())
    if socket_path.name != SOCKET_NAME and not (folder / SOCKET_NAME).is_socket():
        _point(folder / SOCKET_NAME, socket_path.name)


def _write(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(content)
    draft.chmod(0o644)
    draft.replace(path)


def _point(link: Path, target: str) -> None:
    draft = link.with_name(f".{link.name}.new")
    draft.unlink(missing_ok=True)
    os.symlink(target, draft)
    draft.replace(link)
