"""Checks a host and its GPU counters: `doctor` and `selftest`."""
