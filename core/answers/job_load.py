"""What the API answers about jobs' use of storage. docs/data-ingest.md defines each figure."""

from msgspec import Struct


class InputOutput(Struct):
    """Totals over the time they were measured. They may leave out network filesystems."""

    disk_read_bytes: int | None
    disk_write_bytes: int | None
    network_fs: bool
