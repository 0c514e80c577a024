"""A file on a real disk."""

import os
import resource

import pytest


@pytest.fixture
def disk_file(tmp_path):
    """Its path. It has 32 MiB, none of which is in the page cache."""
    with open(path := tmp_path / "data.bin", "w+b", buffering=0) as file:
        file.write(os.urandom(2**20) * 32)
        os.fsync(file.fileno())
        blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        os.pread(file.fileno(), 4096, 0)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if resource.getrusage(resource.RUSAGE_SELF).ru_inblock == blocks:
        pytest.skip("the temporary folder is not on a disk")
    return path
