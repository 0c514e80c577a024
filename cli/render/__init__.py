"""Prints answers on a terminal."""
