"""Characterise block I/O traces: ftrace text with block or nvme events, and blkparse text."""

from .report import characterize

__all__ = ["characterize"]
