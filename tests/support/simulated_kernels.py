"""Takes the calibration runner's place, and makes the simulated GPU read as if its kernels ran.

`python -m tests.support.simulated_kernels PM_FOLDER FAULT`
"""

import json
import os
import sys
import time

from tests.support.cupti import Simulation
from tests.support.nvml import StandIn

nvml = StandIn.open(os.environ["NVML_STANDIN"])
[gpu] = [gpu for gpu in nvml if gpu.uuid == os.environ["CUDA_VISIBLE_DEVICES"]]
pm, fault = Simulation(sys.argv[1]), sys.argv[2]
once = iter([True])
gpu.set(pids=[os.getpid()])
print(json.dumps({"sm_count": 132, "max_warps": 64}), flush=True)
for line in sys.stdin:
    order, answer = json.loads(line), 0.0
    if case := order["case"]:
        active = case["duty"] * case["sms"] / 132
        warps = active * case["blocks_per_sm"] * -(-case["threads"] // 32)
        # The classic mistake: occupancy per active cycle, read as per elapsed cycle.
        fill = warps / 64 / (active if fault == "per_active_cycle" and active > 0.1 and warps < 20 else 1)
        gpu.set(gpu_util=case["duty"] * bool(active), sm_active=active, sm_occupancy=fill)
        pm.set(
            gpu.uuid,
            **({"refuse": fault} if fault in ("gpu_error", "no_permission") else {}),
            sm_active=active,
            warps=warps,
        )
        if fault == "intruder" and case["threads"] == 32:
            gpu.set(pids=[os.getpid(), 4242])
    elif order["traced"]:
        sampled = pm.events(gpu.uuid)[-1:] == ["open"]
        answer = 0 if sampled and fault == "silenced" else order["traced"]
    else:
        time.sleep(order["seconds"])
        sampled = nvml.gpm_samples and order["load"] == "launch"
        answer = (
            980.0 if sampled and (fault == "slow" or (fault == "noise" and next(once, False))) else 1000.0
        )
    print(json.dumps(answer), flush=True)
gpu.set(pids=[], gpu_util=0, sm_active=0, sm_occupancy=0)
