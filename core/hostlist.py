"""Expands Slurm's lists of nodes or device files, such as `gpu[01-03,07],login`."""

import re
from itertools import product
from math import prod

MOST_NAMES = 100_000
_ITEM = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


def expand(hostlist: str) -> list[str]:
    """List the names, or none if the list is malformed or too long, since a part of it would mislead."""
    if _ITEM.sub("", hostlist).strip(","):  # a bracket without its partner
        return []
    names: list[str] = []
    for item in _ITEM.findall(hostlist):
        parts = re.split(r"\[(.*?)\]", item)
        choices = [_numbers(part) if at % 2 else [part] for at, part in enumerate(parts)]
        if not 0 < prod(map(len, choices)) <= MOST_NAMES - len(names):
            return []
        names += map("".join, product(*choices))
    return names


def _numbers(ranges: str) -> list[str]:
    """Expand what stands in one pair of brackets. A range keeps the width of its first number, as in Slurm."""
    numbers: list[str] = []
    for found in map(_RANGE.fullmatch, ranges.split(",")):
        if not found:
            return []
        first, last = int(found[1]), int(found[2] or found[1])
        if not 0 <= last - first < MOST_NAMES - len(numbers):
            return []
        numbers += (str(number).zfill(len(found[1])) for number in range(first, last + 1))
    return numbers
