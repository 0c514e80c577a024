"""Tells what kind of filesystem a path is on."""

import re
from pathlib import Path
from typing import NamedTuple

MOUNTS = Path("/proc/self/mounts")
_NETWORK_TYPES = re.compile(
    r"nfs4?|cifs|smb3|lustre|gpfs|beegfs|ceph|glusterfs|wekafs\w*|panfs|pvfs2|afs|9p|virtiofs|fuse(\..*)?"
)
# FUSE filesystems that hold no remote data.
_LOCAL_FUSE = re.compile(r"fuse\.(lxcfs|gvfsd-fuse|portal|snapfuse|squashfuse\w*|fuse-overlayfs|mergerfs)")
# nfs(5), mount.cifs(8) and mount.lustre(8): with these, a lock is not seen by other machines.
_LOCAL_LOCK_OPTIONS = {"nolock", "local_lock=all", "local_lock=posix", "nobrl", "localflock", "noflock"}
_WITHOUT_SHARED_LOCKS = {"fuse.sshfs", "fuse.s3fs", "fuse.gcsfuse", "fuse.rclone"}


def is_network_type(kind: str) -> bool:
    """Say whether a filesystem of this type keeps its data on another machine."""
    return bool(_NETWORK_TYPES.fullmatch(kind)) and not _LOCAL_FUSE.fullmatch(kind)


class Mount(NamedTuple):
    kind: str = ""
    options: frozenset[str] = frozenset()

    @property
    def is_network(self) -> bool:
        return is_network_type(self.kind)

    @property
    def shares_locks(self) -> bool:
        """Whether a lock taken here keeps other machines out too, so far as the mount shows."""
        return self.kind not in _WITHOUT_SHARED_LOCKS and not self.options & _LOCAL_LOCK_OPTIONS


def mount_of(path: Path) -> Mount:
    """Return the mount that holds a path, which need not exist yet."""
    mounts = {}
    for line in MOUNTS.read_text(errors="surrogateescape").split("\n") if MOUNTS.exists() else ():
        if line:
            _, point, kind, options = line.split(" ")[:4]
            point = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), point)
            mounts[Path(point)] = Mount(kind, frozenset(options.split(",")))  # the last is on top
    real = path.resolve()
    return next((mounts[place] for place in (real, *real.parents) if place in mounts), Mount())
