"""Jobs with known faults, as batches."""

from tests.support.batches import START, batch, use
from warpwatch.core.rules import Rules

BUSY = {"gpu_util": 1.0, "sm_active": 0.9, "sm_occupancy": 0.3, "tensor_active": 0.3, "dram_active": 0.3}
IDLE = dict.fromkeys(BUSY, 0.0)
HUNG = IDLE | {"gpu_util": 1.0, "sm_active": 0.18, "sm_occupancy": 0.02}
SLOW = BUSY | {"sm_active": 0.2, "sm_occupancy": 0.05, "tensor_active": 0.05}


def job(workflow, *gpus, hours=1, at=START, **fields):
    """A batch for each four GPUs, on hosts of the workflow's own."""
    uses = [
        use(workflow, hours * 60, at=at, gpu=str(n % 4), **means, **fields) for n, means in enumerate(gpus)
    ]
    host = f"{workflow}-{fields.get('user')}-{fields.get('job')}"
    return [batch(*uses[n : n + 4], host=f"{host}-{n}") for n in range(0, len(uses), 4)]


def set_rules(server, **rules):
    server.call("PUT", "/rules", Rules, body=rules)
