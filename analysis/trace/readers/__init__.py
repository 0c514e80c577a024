"""Read trace files into columns."""
