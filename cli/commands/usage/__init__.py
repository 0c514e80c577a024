"""Commands that load and report GPU use."""
