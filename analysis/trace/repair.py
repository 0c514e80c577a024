"""Mend the invalid JSON that Kineto is known to write."""

import json
import re

# Kineto does not escape strings, so one ends only at a quote that the next key or a brace follows.
_VALUE = re.compile(
    r"""(?<=")\s*:\s*(?:
        "(?P<text>.*?)(?:"(?=\s*(?:,\s*"[^"\n]{1,80}"\s*:|\}\s*(?:[,}]|\Z)))|\Z)
      | (?:[-+]?(?:inf(?:inity)?|nan)\s*)?(?=[,}])
    )""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_BACKSLASH = re.compile(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\')
_CONTROL = re.compile(r"[\x00-\x1f]")


def repair(event: bytes) -> str:
    text = _VALUE.sub(_valid_value, event.decode(errors="replace"))
    return _CONTROL.sub(" ", _BACKSLASH.sub(lambda match: match[1] or r"\\", text))


def _valid_value(match: re.Match[str]) -> str:
    text = match["text"]
    if text is None:
        return ":null"
    try:
        json.loads(f'"{text}"')
    except ValueError:
        return f":{json.dumps(text)}"
    return f':"{text}"'
