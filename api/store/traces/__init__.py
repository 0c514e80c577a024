"""Rows of traceable processes, traces and their kernels."""
