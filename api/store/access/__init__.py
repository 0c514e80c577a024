"""Rows of tokens and browser sessions."""
