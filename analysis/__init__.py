"""Pure functions from a trace to a report."""
