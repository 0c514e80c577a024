"""Read one host: GPU counters, owners and disk I/O."""
