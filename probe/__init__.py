"""Runs inside users' jobs. Standard library only."""
