"""What a trace says about itself in headers, footers and markers."""

import re

_OVERWRITTEN = re.compile(r"# entries-in-buffer/entries-written: (\d{1,19})/(\d{1,19})")
_LOST = re.compile(r"CPU:\s*\d+ \[(?:LOST )?(?:(\d{1,19}) )?EVENTS|Skips: \d+ forward \(([\d,]{1,25}) ")
_DEVICE = re.compile(r"# device (\S{1,64}) (\S{1,64})(.*)")
_LIMIT = re.compile(r"(\w{1,32})=(\d{1,18})")


class Remarks:
    def __init__(self) -> None:
        self.lost_events = 0
        self.is_trace = False  # even if it has no events
        self.stopped_early = False
        self.names: dict[str, str] = {}
        self.limits: dict[str, dict[str, int]] = {}

    def read(self, line: str) -> None:
        if found := _OVERWRITTEN.match(line):
            self.is_trace = True
            self.lost_events += max(0, int(found[2]) - int(found[1]))
        elif found := _LOST.match(line):
            self.lost_events += int((found[1] or found[2] or "1").replace(",", "") or 0)
        elif (found := _DEVICE.match(line)) and len(self.names) < 4096:
            self.names[found[1]] = found[2]
            self.limits[found[1]] = {name: int(value) for name, value in _LIMIT.findall(found[3])[:16]}
        self.is_trace |= line.startswith(("# tracer:", "# warpwatch block trace"))
        self.stopped_early |= line.startswith("# stopped at the size limit")
