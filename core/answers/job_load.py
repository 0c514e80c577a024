"""What the API answers about jobs' use of storage. docs/data-ingest.md defines each figure."""

from msgspec import Struct


class InputOutput(Struct):
    """Totals over the time they were measured. They may leave out network filesystems."""

    # Bytes that storage supplied. What the page cache served is left out (null if not measured)
    disk_read_bytes: int | None
    disk_write_bytes: int | None  # Bytes that the job wrote to storage (null if not measured)
    network_fs: bool  # Whether it used a network filesystem, whose traffic these may miss
