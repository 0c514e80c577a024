"""Says what the driver's Xid error codes mean for an operator. NVIDIA's Xid catalogue is the source."""

from typing import Literal

Severity = Literal["job", "warning", "failed"]

_CHECK_JOB = "usually a bug in the job; suspect the GPU only if other jobs get it too"
_RESET = "drain the GPU and reset it"
_XIDS: dict[int, tuple[Severity, str]] = {
    13: ("job", f"a kernel raised an exception, {_CHECK_JOB}"),
    31: ("job", f"a kernel used an illegal address, {_CHECK_JOB}"),
    43: ("job", "a job was stopped by a fault of its own, and the GPU is well"),
    45: ("job", "the driver cleaned up after a job that was killed, or after an earlier error"),
    48: ("failed", f"memory had an error that ECC cannot correct; {_RESET}"),
    62: ("failed", f"a microcontroller on the GPU halted; {_RESET}"),
    63: ("warning", "faulty memory was marked for replacement, which takes effect at the GPU's next reset"),
    64: ("failed", f"faulty memory could not be marked for replacement; {_RESET}, and tell the vendor"),
    74: ("failed", f"an NVLink failed; {_RESET}, and check the link if it recurs"),
    79: ("failed", "the GPU fell off the PCIe bus; drain the host and restart it"),
    92: ("warning", "ECC is correcting memory errors at a high rate; run the vendor's diagnostics"),
    94: (
        "warning",
        "a memory error was contained to one job, which must restart; reset the GPU when it is free",
    ),
    95: ("failed", f"a memory error may have reached every job on the GPU; {_RESET}"),
    119: ("failed", f"the GPU's system processor stopped answering; {_RESET}"),
    120: ("failed", f"the GPU's system processor failed; {_RESET}"),
    140: ("failed", f"the driver could not recover from a memory error; {_RESET}"),
}
JOB_XIDS = [code for code, (severity, _) in _XIDS.items() if severity == "job"]
FAILED_XIDS = [code for code, (severity, _) in _XIDS.items() if severity == "failed"]


def explain_xid(code: int) -> tuple[Severity, str]:
    """Give how grave an Xid is, and what it means with what to do."""
    return _XIDS.get(
        code, ("warning", "the driver reported an error; look the code up in NVIDIA's Xid catalogue")
    )
