"""Whether the driver lets this process read the performance counters that CUPTI uses."""

import re
from pathlib import Path

from ...procfs import read_text

_CAPABILITIES = 1 << 21 | 1 << 38  # CAP_SYS_ADMIN, CAP_PERFMON
REMEDY = "grant CAP_PERFMON or CAP_SYS_ADMIN, or load the driver with NVreg_RestrictProfilingToAdminUsers=0"


def may_profile(proc: Path = Path("/proc")) -> bool:
    if re.search(r"^RmProfilingAdminOnly:\s*0\b", read_text(proc / "driver/nvidia/params"), re.MULTILINE):
        return True
    held = re.search(r"^CapEff:\s*([0-9a-f]+)", read_text(proc / "self/status"), re.MULTILINE)
    # Capabilities count only in the first user namespace, which maps every uid.
    first_namespace = read_text(proc / "self/uid_map").split() in ([], ["0", "0", "4294967295"])
    return bool(held and int(held[1], 16) & _CAPABILITIES and first_namespace)
