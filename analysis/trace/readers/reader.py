"""The interface that every trace format's reader has."""

from abc import ABC, abstractmethod

from ....core.errors import BadInput
from ....core.text import either
from ...compressed import ExpandedFile
from ..model import Trace


class NotATrace(BadInput):
    """A file of some other kind, as opposed to a damaged trace. In a folder it is skipped."""


class NeedsExport(NotATrace):
    """A profile that its own tool must convert first."""


class Reader(ABC):
    """Recognises and reads the traces of one profiler."""

    profiler: str  # these three are for messages
    encoding: str
    exporter: str
    suffixes: tuple[str, ...]  # of the files in a folder that are worth opening

    @abstractmethod
    def recognises(self, head: bytes) -> bool:
        """Say whether a file that starts with these bytes, once expanded, is for this reader."""

    @abstractmethod
    def read(self, file: ExpandedFile) -> Trace:
        """Read the whole file. Raises `NotATrace` if it proves to be something else after all."""


def not_a_trace(path: str, why: str, *readers: Reader) -> NotATrace:
    """Return the error for a file that none of these readers can read."""
    profilers = either([reader.profiler for reader in readers])
    exporters = either([reader.exporter for reader in readers])
    return NotATrace(f"{path} is not a {profilers} trace ({why})", f"give a file from {exporters}")
