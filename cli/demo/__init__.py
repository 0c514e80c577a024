"""Runs a server over a simulated fleet."""
