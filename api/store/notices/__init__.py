"""Rows of the outbox and of owners' exemptions, and the query for idle GPUs."""
