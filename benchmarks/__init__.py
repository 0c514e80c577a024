"""Side-by-side measurements. `python -m benchmarks` runs them all, and `python -m benchmarks.NAME` one."""
