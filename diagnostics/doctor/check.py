"""One line of `doctor`'s report."""

from typing import Literal

from msgspec import Struct

State = Literal["ok", "warning", "failed"]


class Check(Struct):
    """What one check found and, if that is a problem, what to do."""

    name: str
    state: State
    detail: str
    remedy: str = ""
