"""Makes users' names safe to store and to show, and words the choices in a message."""

import re
import zlib
from collections.abc import Collection, Sequence

MAX_NAME = 256

# Control characters, lone surrogates, and the marks that reorder or break a terminal line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Replace the characters that could break or disguise a line of output."""
    return _UNPRINTABLE.sub("\ufffd", text)


def clean_name(name: str) -> str:
    """Make any name storable. Long names that differ only at the end stay different."""
    name = printable(name)
    if len(name) <= MAX_NAME:
        return name
    digest = f"{zlib.crc32(name.encode()):08x}"
    return f"{name[: MAX_NAME - len(digest) - 1]}…{digest}"


def spreadsheet_safe(text: str) -> str:
    """Keep a spreadsheet from running a CSV cell as a formula."""
    return f"'{text}" if text.lstrip("'").lstrip().startswith(("=", "+", "-", "@")) else text


def from_spreadsheet_safe(cell: str) -> str:
    """Undo `spreadsheet_safe`."""
    return cell[1:] if cell.startswith("'") and spreadsheet_safe(cell[1:]) == cell else cell


def either(words: Sequence[str]) -> str:
    """Join words as `a, b or c`."""
    return " or ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def did_you_mean(typed: str, names: Collection[str], *, likeness: float = 0.6, prefix: str = "") -> str:
    """Suggest the name that was probably meant, or return "" if none is close.

    A name that only adds a namespace, as `vision/train` does to `train`, comes first.
    A `prefix` that all names share is shown but not compared, since it would make them all look alike.
    """
    import difflib  # late, since only a mistake needs it

    close = sorted(name for name in names if name.endswith(f"/{typed}"))
    close = close or difflib.get_close_matches(typed, names, n=1, cutoff=likeness)
    return f"did you mean {prefix + close[0]!r}?" if close else ""


def natural_order(name: str) -> list[tuple[int, str]]:
    """Give a key that sorts `node2` before `node10`."""
    return [(len(part) if part.isdecimal() else 0, part) for part in re.split(r"([0-9]+)", name)]
