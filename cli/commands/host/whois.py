"""`warpwatch whois`: who a process's GPU time is charged to, and why."""

from pathlib import Path
from typing import Annotated

import typer

from ....collectors.owners.attribution import Attribution, Identity
from ....collectors.owners.schedulers.table import NO_SCHEDULER
from ....core.display import DASH
from ....core.errors import NotFound
from ....core.settings import load_settings
from ...command import JsonFlag, new_app
from ...render.terminal import print_json, print_table, warn

app = new_app()

PATIENCE = 2.0  # seconds
_FIELDS = ("scheduler", "cluster", "job", "alias", "workflow", "user", "team", "package")


@app.command()
def whois(
    pid: Annotated[int, typer.Argument(min=1, metavar="PID", help="A process id, as the host sees it.")],
    as_json: JsonFlag = False,
) -> None:
    """Say who owns a process, with the evidence for each field."""
    settings = load_settings()
    attribution = Attribution(settings)
    identity = attribution.explain(pid, PATIENCE)
    if not identity:
        raise NotFound(
            f"there is no process {pid} in {settings.host_root / 'proc'}",
            "check the pid, and in a container set WARPWATCH_HOST_ROOT to where the host is mounted",
        )
    answer, evidence = answer_of(identity)
    if as_json:
        print_json(answer | {"evidence": evidence})
    else:
        rows = [
            [name, DASH if value is None else str(value), evidence.get(name, "")]
            for name, value in answer.items()
        ]
        print_table(["FIELD", "VALUE", "EVIDENCE"], rows)
    if not identity.complete:
        warn("Some names may be missing: the process, the user directory or the API server did not answer.")
    if _forbidden(settings.host_root / f"proc/{pid}/environ"):
        warn(
            "Names from its environment are missing, since you may not read it: run this as root or its user."
        )
    for health in attribution.health()[1:]:
        if health.state == "warning":
            warn(health.detail)


def _forbidden(path: Path) -> bool:
    # Only opening it tells: os.access ignores capabilities, and the kernel's check on tracing the process.
    try:
        path.open("rb").close()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def answer_of(identity: Identity) -> tuple[dict[str, str | int | None], dict[str, str]]:
    """Return the fields that `whois` shows, and the evidence for each."""
    owner, evidence = identity.owner, dict(identity.evidence)
    answer: dict[str, str | int | None] = {"pid": identity.pid}
    answer |= {name: getattr(owner, name) or None for name in _FIELDS}
    # `job` is what the scheduler calls it. Where that is nothing, or no one run, the id is our own.
    if owner.scheduler in (NO_SCHEDULER, "systemd"):
        answer |= {"job": answer["alias"], "alias": None, "launch": owner.job}
        evidence["launch"] = evidence.pop("job")
        evidence |= {"job": evidence.pop("alias")} if owner.alias else {}
    answer |= {"rank": identity.rank, "uid": identity.uid, "cgroup": identity.cgroup or None}
    return answer | identity.details, evidence
