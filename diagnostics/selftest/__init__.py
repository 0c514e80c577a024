"""Checks GPU counters against kernels whose right readings are known."""
