"""Rows of embedding-cache counts."""
