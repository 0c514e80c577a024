"""Finds the rename rule that matches a name, in bounded time whatever the rule and the name.

RE2 takes time in proportion to the name, and tries all rules in one pass. It has no look-around or
back-references, and its classes cover ASCII alone, so such rules and other names are matched under a time limit.
"""

import logging
import re
import time
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import re2
import regex

from .text import clean_name

MATCH_LIMIT_S = 0.05  # of CPU time for one name, which usually takes microseconds
_NAMES_KEPT = 1 << 16
_FIRST_MARK = 0xD800  # lone surrogates, which no rule holds, stand for groups in a replacement
_READ_OTHERWISE_BY_RE2 = ("{,", "[:")

log = logging.getLogger(__name__)


def _options() -> re2.Options:
    options = re2.Options()
    options.log_errors = False
    options.max_mem = 64 << 20
    return options


class _Rule:
    def __init__(self, match: str, workflow: str) -> None:
        self.match = match
        self._template = _marked(re.compile(match), workflow)

    @cached_property
    def linear(self) -> Any:
        return re2.compile(self.match, _options())

    @cached_property
    def backtracking(self) -> Any:
        return regex.compile(self.match)

    def new_name(self, found: Any) -> str:
        groups = enumerate((found.group(0), *found.groups("")), _FIRST_MARK)
        return clean_name(self._template.translate(dict(groups)))


def _marked(pattern: re.Pattern[str], replacement: str) -> str:
    """Let `re` read a replacement, by filling it from a match in which each group is one mark."""
    names = {number: f"?P<{name}>" for name, number in pattern.groupindex.items()}
    groups = "".join(f"({names.get(number, '')}.)" for number in range(1, pattern.groups + 1))
    marks = "".join(chr(_FIRST_MARK + number) for number in range(pattern.groups + 1))
    return next(re.finditer(f".(?={groups})", marks)).expand(replacement)


class Renamer:
    """Gives names under some rules, each a regular expression for the whole name and its replacement."""

    def __init__(self, rules: Sequence[tuple[str, str]]) -> None:
        self._rules = [_Rule(*rule) for rule in rules]
        self._set = re2.Set.FullMatchSet(_options())
        self._in_set = [number for number, rule in enumerate(self._rules) if self._add(rule.match)]
        try:
            self._set.Compile()
        except re2.error:  # too large
            self._in_set = []
        self._others = set(range(len(rules))).difference(self._in_set)
        self.rename = lru_cache(_NAMES_KEPT)(self._rename)

    def _add(self, match: str) -> bool:
        if any(part in match for part in _READ_OTHERWISE_BY_RE2):
            return False
        try:
            self._set.Add(match)
        except re2.error:
            return False
        return True

    def _rename(self, name: str) -> str:
        """Return the name that the first matching rule gives. One that runs out of time stays as it is."""
        if self._in_set and name.isascii():
            matching = {self._in_set[index] for index in self._set.Match(name) or ()}
            numbers = sorted(matching | self._others)
        else:
            matching, numbers = set(), range(len(self._rules))
        left_s = MATCH_LIMIT_S
        for number in numbers:
            rule = self._rules[number]
            if number in matching:
                found = rule.linear.fullmatch(name)
            else:
                pattern, started = rule.backtracking, time.thread_time()
                try:
                    found = pattern.fullmatch(name, concurrent=False, timeout=max(left_s, 0))
                except TimeoutError:
                    log.warning("rename rule %d takes too long on %r, which keeps its name", number + 1, name)
                    return name
                left_s -= time.thread_time() - started
            if found:
                return rule.new_name(found) or name
        return name


@lru_cache(maxsize=4)
def renamer_for(rules: tuple[tuple[str, str], ...]) -> Renamer:
    """Return the renamer of these rules, which all their readers share."""
    return Renamer(rules)
