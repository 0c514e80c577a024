"""A tiered embedding cache in torch, and the profiler that measures it."""
