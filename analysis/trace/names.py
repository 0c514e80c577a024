"""Shorten kernels' names to labels."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

from ...core.text import printable

LONGEST_SHORT_NAME = 72
_LONGEST_DIFFERENCE = 24

_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\{[^{}]*\}")
# PyTorch and CUTLASS run hundreds of operations through a few templates, whose arguments say which.
_TEMPLATE = re.compile(
    r"elementwise_kernel|^reduce_kernel|multi_tensor_apply|^Kernel2?$|^device_kernel$|^kentry$"
)
_OPERATION = re.compile(
    r"\b(?:\w*Functor\w*|\w+_kernel(?:_cuda|_impl)?|\w+Kernel\w*|\w+Ops?|\w+_functor|cutlass_\w+"
    r"|\w*Gemm\w*|\w+[FB]wd\w*)\b(?!::)"
)
_WRAPPER = re.compile(r"^(?:gpu_kernel|[AB]Unary|Binary(?:Op)?Functor$|Reduce(?:Op)?$)|elementwise_kernel")
_WORD = re.compile(r"[^\W_]+")


@lru_cache(maxsize=4096)
def function_path(name: str) -> str:
    """Strip a kernel's name of its return type, template arguments and parameters."""
    bare = name[:4096]
    if not (bare.startswith("void ") or "::" in bare or bare.endswith(")")):
        return bare
    for _ in range(32):
        bare, removed = _BRACKETS.subn("", bare)
        if not removed:
            break
    return re.split("[<(]", bare)[0].removeprefix("void ").strip()


def short_name(name: str) -> str:
    """Give a kernel's bare function name and, for a general template, the operation that it runs."""
    path = function_path(name).split("::")
    bare = "::".join(path[-2:] if path[-1] == "kernel" else path[-1:]) or name
    if _TEMPLATE.search(bare):
        operations = (found[0] for found in _OPERATION.finditer(name[:4096].partition("<")[2]))
        bare += next((f"<{found}>" for found in operations if not _WRAPPER.search(found)), "")
    return printable(bare if len(bare) <= LONGEST_SHORT_NAME else bare[: LONGEST_SHORT_NAME - 1] + "…")


def labels(names: Iterable[str]) -> dict[str, str]:
    """Give each kernel a short name that no other of these has.

    Kernels that would share one get the words in which their full names differ, or else a checksum.
    """
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[short_name(name)].append(name)
    found = {}
    for short, group in alike.items():
        if len(group) == 1:
            found[group[0]] = short
        else:
            found |= {name: f"{short} [{mark}]" for name, mark in zip(group, _marks(group), strict=True)}
    return found


def _marks(names: list[str]) -> list[str]:
    words = [_WORD.findall(name[:4096]) for name in names]
    marks: list[list[str]] = [[] for _ in names]
    undecided = [list(range(len(names)))]
    for place in range(max(map(len, words))):
        following = []
        for group in undecided:
            by_word = defaultdict(list)
            for number in group:
                by_word["".join(words[number][place : place + 1])].append(number)
            for word, numbers in by_word.items():
                if len(by_word) > 1 and word:
                    for number in numbers:
                        marks[number].append(word)
                if len(numbers) > 1:
                    following.append(numbers)
        if not (undecided := following):
            break
    texts = [",".join(mark) for mark in marks]
    counts = Counter(texts)
    return [
        text
        if counts[text] == 1 and 0 < len(text) <= _LONGEST_DIFFERENCE
        else f"{zlib.crc32(name.encode(errors='replace')):08x}"
        for name, text in zip(names, texts, strict=True)
    ]
