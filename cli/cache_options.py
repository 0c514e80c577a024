"""What the cache workloads' commands share."""

from importlib.util import find_spec
from typing import Annotated, Any

import typer

from ..core.errors import Unavailable


def option(name: str, help: str, **settings: Any) -> Any:
    """HPS joins a flag's words with underscores, and warpwatch with hyphens. Both work."""
    return typer.Option(*dict.fromkeys((f"--{name}", f"--{name.replace('_', '-')}")), help=help, **settings)


Device = Annotated[str, option("device", "auto, cpu, cuda or cuda:N.")]
Seed = Annotated[int, option("seed", "The same seed gives the same data.", min=0, max=2**63 - 1)]


def require_torch() -> None:
    if not find_spec("torch"):
        raise Unavailable("this command needs PyTorch: install warpwatch with the `workloads` extra")
