"""Read the shapes, collectives and stacks in the arguments of Kineto's events, each distinct one once."""

import json
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import msgspec

from ..model import Call, Message
from ..source import users_frame
from ..work.flops import COUNTERS
from .chrome_json import Args, Event

_OLD_COLLECTIVES = ("all_reduce", "all_to_all", "reduce_scatter", "broadcast", "reduce", "send", "recv")
_WANTED = frozenset((*COUNTERS, *(f"nccl:{name}" for name in _OLD_COLLECTIVES), "record_param_comms"))
_UNREADABLE = (msgspec.ValidationError, ValueError, RecursionError)


class Details:
    """Numbers the distinct inputs and messages, and adds them to a list."""

    def __init__(self, details: list[Call | Message | None]) -> None:
        self._details = details
        self._numbers: dict[Hashable, int] = {}

    def of_operators(self, events: list[Event]) -> list[int]:
        """Return each operator's number, or -1 for one whose inputs are not needed."""
        return [self._of_operator(e.name, e.args) if e.name in _WANTED and e.args else -1 for e in events]

    def of_message(self, args: Args) -> int:
        """Return the number of the message that a collective's arguments describe."""
        group = " ".join(dict.fromkeys(str(part) for part in (args.group_description, args.group) if part))
        fields = (args.collective, args.in_elements, args.out_elements, args.dtype, args.group_size, group)
        if (key := repr(fields)) not in self._numbers:
            self._add(key, Message, fields)
        return self._numbers[key]

    def _of_operator(self, name: str, args: Args) -> int:
        if args.collective:
            return self.of_message(args)
        if not args.dims or name == "record_param_comms":
            return -1
        if (key := (name, bytes(args.dims), bytes(args.types), bytes(args.values))) not in self._numbers:
            self._add(key, Call, (name, *map(_decode, key[1:])))
        return self._numbers[key]

    def _add(self, key: Hashable, kind: type[Call] | type[Message], fields: tuple) -> None:
        self._numbers[key] = len(self._details)
        try:
            named = dict(zip(kind.__struct_fields__, fields, strict=True))
            self._details.append(msgspec.convert(named, kind, strict=False))
        except _UNREADABLE:
            self._details.append(None)


def _decode(text: bytes) -> Any:
    try:
        return json.loads(text)
    except _UNREADABLE:
        return []


@lru_cache(maxsize=1024)
def stack_source(stack: bytes) -> str | None:
    """Pick the user's frame from a JSON string of frames, innermost first."""
    return users_frame(str(_decode(stack)).split(";"))
