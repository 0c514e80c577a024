"""The per-host loop: sample, attribute, aggregate, spool, send and capture."""
