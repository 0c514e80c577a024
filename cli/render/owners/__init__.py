"""Prints what owners are told, and what they have exempted."""
