"""Mend the invalid JSON that Kineto is known to write."""

import json
import re

# Kineto does not escape strings, so one ends only at a quote that the next key or a brace follows.
_VALUE = re.compile(
    r"""(?<=")\s*:\s*(?:
        "(?P<text>.*?)(?:"(?=\s*(?:,\s*"[^"\n]{1,80}"\s*:|\}\s*(?:[,}\]]|\Z)))|\Z)
      | (?:[-+]?(?:inf(?:inity)?|nan)\s*)?(?=[,}])
    )""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_NOT_FINITE = re.compile(r"(?<=[\[,])\s*[-+]?(?:inf(?:inity)?|nan)(?=\s*[,\]])", re.IGNORECASE)  # in a list
_LAST_ARGS = re.compile(rb',\s*"args"\s*:\s*\{')
_UNICODE = r"\\u(?i:d[89ab][\da-f]{2}\\ud[c-f][\da-f]{2}|(?!d[89a-f])[\da-f]{4})"  # no lone surrogate
_BACKSLASH = re.compile(rf'(\\["\\/bfnrt]|{_UNICODE})|\\')
_CONTROL = re.compile(r"[\x00-\x1f]")


def repair(damaged: bytes) -> str:
    text = _NOT_FINITE.sub("null", _VALUE.sub(_valid_value, damaged.decode(errors="replace")))
    return _CONTROL.sub(" ", _BACKSLASH.sub(lambda match: match[1] or r"\\", text))


def without_arguments(event: bytes) -> bytes | None:
    """The last resort, for an event whose arguments come last and are beyond repair."""
    found = _LAST_ARGS.search(event)
    whole = event.endswith(b"}") and event[:-1].rstrip().endswith(b"}")
    return event[: found.start()] + b"}" if found and whole else None


def _valid_value(match: re.Match[str]) -> str:
    text = match["text"]
    if text is None:
        return ":null"
    try:
        json.loads(f'"{text}"')
    except ValueError:
        return f":{json.dumps(text)}"
    return f':"{text}"'
