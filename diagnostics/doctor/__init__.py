"""Checks of a host's set-up that start no GPU work."""
