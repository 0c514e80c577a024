"""The only environment variables that are ever kept. Secrets share their prefixes, so names are exact."""

from .programs import PACKAGE_VARIABLES

OVERRIDES = {"workflow": "WARPWATCH_WORKFLOW", "team": "WARPWATCH_TEAM"}
TRACKERS = ("MLFLOW_EXPERIMENT_NAME", "WANDB_PROJECT")
RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")

_SLURM = (
    *("JOB_ID", "JOB_NAME", "JOB_ACCOUNT", "JOB_SLUID", "JOB_GPUS", "JOB_NUM_NODES", "CLUSTER_NAME"),
    *("ARRAY_JOB_ID", "ARRAY_TASK_ID", "RESTART_COUNT", "STEP_GPUS", "SHARDS_ON_NODE"),
    *(f"JOB_{field}_HET_GROUP_{group}" for field in ("ID", "NAME") for group in range(128)),
)
ALLOWED = frozenset(
    (
        *OVERRIDES.values(),
        *TRACKERS,
        *RANKS,
        *PACKAGE_VARIABLES,
        *(f"SLURM_{name}" for name in _SLURM),
        "SLURMD_NODENAME",
        *("PBS_JOBID", "PBS_JOBNAME", "PBS_ACCOUNT", "PBS_ARRAY_ID"),
        *("LSB_JOBID", "LSB_JOBINDEX", "LSB_JOBNAME", "LSB_PROJECT_NAME"),
        *("CUDA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES_ORIG", "RAY_JOB_ID", "RAY_CLUSTER_NAME"),
        *(
            "LOCAL_RANK",
            "WORLD_SIZE",
            "LOCAL_WORLD_SIZE",
            "MASTER_ADDR",
            "MASTER_PORT",
            "TORCHELASTIC_RUN_ID",
        ),
    )
)
