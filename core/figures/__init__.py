"""The arithmetic from samples to figures and verdicts."""
