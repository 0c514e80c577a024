"""What each figure and verdict means, in the words that pages show beside it."""

from typing import NamedTuple

from ..core.display import percent
from ..core.figures import states, verdicts


class Term(NamedTuple):
    label: str
    meaning: str


TERMS = {
    "gpu_hours": Term("GPU hours", "Time held, used or not. A MIG slice or a shared GPU counts its share."),
    "held_gpu_hours": Term("Held h", "GPU hours that jobs held, used or not."),
    "cost": Term("Cost", "Of the held hours that have a price. With ≥, some have none."),
    "recoverable_gpu_hours": Term(
        "Recoverable h", "Unused and hung GPU hours, which are measured, and the estimate for underfed ones."
    ),
    "recoverable_cost": Term("Recoverable cost", "Of the recoverable hours that have a price."),
    "recoverable_share": Term("Recoverable share", "Recoverable hours as a share of those held."),
    "unused_gpu_hours": Term("Unused h", "GPU hours in which nothing ran. All are recoverable."),
    "hung_gpu_hours": Term("Hung h", "GPU hours in a hang, or a long wait for another rank."),
    "underfed_estimate": Term(
        "Underfed~ h",
        f"An estimate: what underfed hours would save at {percent(states.EFFICIENT)} efficiency.",
    ),
    "unallocated_gpu_hours": Term("Unallocated h", "GPU hours that nobody is known to hold."),
    "peak_memory_mib": Term("Peak memory", "The most GPU memory in use in any sample."),
    "gpu_hours_share": Term("Share", "Of all GPU hours in the period and filters, held or not."),
    "idle_gpu_hours": Term(
        "Idle hours", "Measured GPU hours × (1 − SM efficiency): the time that SMs sat empty."
    ),
    "gpu_util": Term(
        "GPU util", "Share of time with any kernel running, however small. nvidia-smi shows this."
    ),
    "sm_efficiency": Term("SM efficiency", "Share of time in which the average SM had at least one warp."),
    "achieved_occupancy": Term("Occupancy", "How full an SM's warp slots were while it was active."),
    "active_warps": Term(
        "Active warps", "Warps on the average SM over all the time held. An SM holds 32, 48 or 64."
    ),
    "warp_fill": Term(
        "Warp fill", "Active warps as a share of what an SM holds. The ranking's threshold is 12.5%."
    ),
    "tensor_active": Term("Tensor", "Tensor core activity as a share of peak."),
    "flop_util": Term(
        "FLOP util (est.)", "An estimate of the share of peak FLOP/s: tensor activity × clock / rated clock."
    ),
    "dram_active": Term("DRAM", "GPU memory bandwidth as a share of peak."),
    "power_w": Term("Power", "Mean watts for each GPU."),
    "coverage": Term("Coverage", "Share of the GPU hours for which SM counters were read."),
    "verdict": Term("Verdict", "What the counters say. Point at a verdict for its rule."),
    "installed": Term("Installed", "All GPU time that daemons reported, held by a job or not."),
    "allocated": Term("Allocated", "GPU time held by a job, used or not."),
    "busy": Term("Busy", "Allocated time with any kernel running: GPU hours × GPU util."),
    "sm_active": Term("SMs active", "Allocated time weighted by the share of SMs that had work."),
    "warp_active": Term(
        "Warps active", "Allocated time weighted by the share of warp slots that were filled."
    ),
    "disk_read": Term("From disk", "Bytes that storage supplied. What the page cache served is left out."),
    "disk_written": Term("To disk", "Bytes that the job wrote to storage."),
    "cpu_cores": Term("CPU cores", "Cores in use for each GPU."),
    "io_pressure": Term("I/O pressure", "Share of time with a task of the job stalled on I/O."),
    "lookups": Term("Lookups", "Keys asked for, counting each once a batch."),
    "l1_hit_rate": Term("L1 hits", "Share of lookups that the GPU's cache served."),
    "dram_hit_rate": Term("DRAM hits", "Share of the lookups that reached host memory which it served."),
    "l2_hit_rate": Term("L2 hits", "Share of the lookups that reached the L2 cache which it served."),
    "ssd_hit_rate": Term("SSD hits", "Share of the lookups that reached the SSD which found their row."),
    "overall_hit_rate": Term("Overall", "Share of lookups served before the SSD."),
    "miss_time_share": Term("Miss time", "Share of the job's time spent serving cache misses."),
    "miss_curve": Term(
        "Miss ratio by cache size", "Estimated for an LRU cache, from a sample of the job's own keys."
    ),
    "lagging": Term(
        "Idle ranks",
        "GPUs or hosts at under a quarter of the SM efficiency, or else utilisation, of their job's busiest.",
    ),
    "span": Term(
        "Time judged", "The whole recording for a capture; first to last GPU event for an imported file."
    ),
    "gpu_busy": Term("Busy", "Share of the time with a kernel, copy or collective running."),
    "compute": Term("Compute", "A kernel was running, other than a collective."),
    "exposed_communication": Term(
        "Communication", "Only a collective was running. This includes waiting for ranks."
    ),
    "exposed_copy": Term("Copies", "Only a memory copy or fill was running."),
    "stall": Term("Host stalls", "The GPU had nothing queued for a long stretch, waiting for the CPU."),
    "launch_gap": Term(
        "Launch gaps", "Short waits between kernels, because the CPU launched the next too late."
    ),
    "other_idle": Term("Other idle", "Idle for a reason that the trace does not put on the host."),
    "saving": Term("Saves up to", "An upper bound. Findings overlap, so their savings do not add up."),
    "kernel_occupancy": Term("Occupancy limit", "The most that its grid, registers and shared memory allow."),
    "sm_fill": Term("SM fill", "The share of SMs that its grid can cover."),
    "estimated_gpu_hours": Term(
        "Est. GPU hours", "Its share of each workflow's traces × that workflow's GPU hours."
    ),
    "kernel_share": Term("Share", "Its estimated part of all held GPU hours."),
    "self_time": Term("Self time", "Time in the operator itself, without the operators that it calls."),
    "queue_depth": Term(
        "Queue depth", "Requests issued to the device and not yet completed: mean and largest."
    ),
    "read_volume": Term("Read volume", "Reads as a share of all bytes moved."),
    "sequential": Term("Sequential", "Share of bytes in long runs of adjacent requests."),
    "payload": Term("Usual size", "The most frequent request size, and its share of the requests."),
    "latency": Term("Latency p50 / p99", "From issue to completion."),
    "source": Term("Source", "Where SM counters come from: gpm, cupti or dcgm. With nvml there are none."),
    "xids": Term("Xids", "Driver error codes of the last week. NVIDIA's Xid catalogue explains each."),
}

VERDICTS = {
    "idle": Term(
        "Idle", f"Held but not used: GPU util and SM efficiency are under {percent(verdicts.IDLE)}."
    ),
    "partly_idle": Term(
        "Partly idle", "A fifth of its GPU hours or more were unused: some GPUs, or some of the time."
    ),
    "hung": Term("Hung", "For a fifth of its GPU hours or more it hung, or waited long for another rank."),
    "underfed": Term(
        "Underfed",
        f"SM efficiency is under {percent(states.EFFICIENT)}: the GPU waits for data, the CPU or small kernels.",
    ),
    "low_occupancy": Term(
        "Low occupancy",
        f"SMs have work, but under {percent(verdicts.LOW_WARP_FILL, 1)} of their warp slots are filled.",
    ),
    "saturated": Term(
        "Saturated",
        f"Tensor cores are at {percent(states.TENSOR_SATURATED)} of peak or more, or memory is at "
        f"{percent(states.DRAM_SATURATED)}. Few warps are then no waste.",
    ),
    "healthy": Term("Healthy", "SMs have work, and enough warps."),
    "unmeasured": Term("Unmeasured", "There are no SM counters, and GPU util alone proves nothing."),
}

STATES = {
    "working": Term(
        "Working", f"Efficiency was {percent(states.EFFICIENT)} or more, or the hardware was the limit."
    ),
    "underfed": Term("Underfed", "In use, but waiting for much of the time. A part of it is recoverable."),
    "hung": Term("Hung", "Busy, but moving no data: a hang, or a long wait for another rank."),
    "unused": Term("Unused", f"Utilisation and SM activity were under {percent(states.UNUSED)}."),
    "unknown": Term("Unknown", "There were no readings to judge by."),
}

WASTE_CAUSES = {
    "idle_gpus": Term("Idle GPUs", "Some of a job's GPUs were unused while its others worked."),
    "idle_job": Term("Idle job", "All of a job's GPUs were unused at once."),
    "hung": STATES["hung"],
    "underfed": STATES["underfed"],
}

CAUSES = {
    "no_counters": "no counters recorded",
    "unsupported": "no source of counters",
    "no_permission": "no permission to read counters",
    "counters_busy": "another profiler held the counters",
    "paused": "sampling was paused",
    "starting": "sampling was starting",
    "suspect": "implausible readings",
    "gpu_error": "the GPU did not answer",
}
