"""One line of `doctor`'s report."""

from typing import Literal

from msgspec import Struct

State = Literal["ok", "warning", "failed"]


class Check(Struct):
    name: str
    state: State
    detail: str
    remedy: str = ""
