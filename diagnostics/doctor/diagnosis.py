"""One line of `doctor`'s report."""

from typing import Literal

from msgspec import Struct

from ...core.records import Health

State = Literal["ok", "warning", "failed"]


class Check(Struct):
    name: str
    state: State
    detail: str
    remedy: str = ""

    @classmethod
    def problem(cls, name: str, state: State, line: str) -> "Check":
        """From a message of the usual form, "cause: remedy"."""
        cause, found, remedy = line.rpartition(": ")
        return cls(name, state, cause, remedy) if found else cls(name, state, line)

    @classmethod
    def of(cls, name: str, health: Health, prefix: str = "") -> "Check":
        if health.state in ("warning", "failed"):
            return cls.problem(name, health.state, prefix + health.detail)
        return cls(name, "ok", prefix + health.detail)
