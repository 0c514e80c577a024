"""Options and checks that the cache workloads' commands share."""

import math
from importlib.util import find_spec
from typing import Annotated, Any

import typer

from ....core.errors import BadInput, Unavailable


def option(name: str, help: str, **settings: Any) -> Any:
    """Declare an option whose words may be joined by underscores, as in HPS, or by hyphens."""
    flags = dict.fromkeys((f"--{name}", f"--{name.replace('_', '-')}"))
    return typer.Option(*flags, help=help, callback=_refuse_nan, **settings)


def _refuse_nan(value: Any) -> Any:
    """Refuse NaN, which would pass any range check."""
    if isinstance(value, float) and math.isnan(value):
        raise typer.BadParameter("nan is not a number")
    return value


Device = Annotated[str, option("device", "auto, cpu, cuda or cuda:N.")]
Seed = Annotated[int, option("seed", "The same seed gives the same data.", min=0, max=2**63 - 1)]


def read_target(text: str) -> float:
    """Read a hit rate that is given as a share or in per cent."""
    try:
        value = float(text.strip().removesuffix("%").replace(",", "."))
    except ValueError:
        value = 0
    value /= 100 if "%" in text or value > 1 else 1
    if not 0 < value <= 1:
        raise BadInput(f"--target is {text!r}", "give a hit rate, such as 95% or 0.95")
    return value


def require_torch() -> None:
    """Refuse to go on unless PyTorch is installed."""
    if not find_spec("torch"):
        raise Unavailable("this command needs PyTorch", "install warpwatch with the `workloads` extra")
