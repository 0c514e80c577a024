"""Plumbing for a running command: its home, HTTP client, retries, rate limits and signals."""
