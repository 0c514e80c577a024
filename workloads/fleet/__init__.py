"""A simulated GPU fleet, for the demo, tests and benchmarks."""

from .fleet import Fleet

__all__ = ["Fleet"]
