"""Expands Slurm's lists of nodes, such as `gpu[01-03,07],login`."""

import re
from itertools import product
from math import prod

from ...core.errors import BadInput

MOST_NODES = 100_000
_ITEM = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


def expand(hostlist: str) -> list[str]:
    """List the nodes. A range keeps the width of its first number, as in Slurm."""
    items = _ITEM.findall(hostlist)
    if ",".join(items) != hostlist:
        raise _not_a_list(hostlist)
    nodes: list[str] = []
    for item in items:
        parts = re.split(r"\[(.*?)\]", item)
        choices = [_numbers(part, hostlist) if at % 2 else [part] for at, part in enumerate(parts)]
        if len(nodes) + prod(map(len, choices)) > MOST_NODES:
            raise _too_many(hostlist)
        nodes += map("".join, product(*choices))
    return nodes


def _numbers(ranges: str, hostlist: str) -> list[str]:
    numbers: list[str] = []
    for found in map(_RANGE.fullmatch, ranges.split(",")):
        if not found or (last := int(found[2] or found[1])) < (first := int(found[1])):
            raise _not_a_list(hostlist)
        if len(numbers) + last - first >= MOST_NODES:
            raise _too_many(hostlist)
        numbers += (str(number).zfill(len(found[1])) for number in range(first, last + 1))
    return numbers


def _not_a_list(hostlist: str) -> BadInput:
    return BadInput(
        f"{hostlist[:60]!r} is not a list of nodes", "dump it with `sacct -P`, which cuts nothing short"
    )


def _too_many(hostlist: str) -> BadInput:
    return BadInput(f"{hostlist[:60]!r} has more than the limit of {MOST_NODES:,} nodes", "correct it")
