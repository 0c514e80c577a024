"""Sums kept at several steps: how they are declared, written, tiled, expired and filled."""
