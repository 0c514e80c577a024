"""Things to measure: the embedding cache, calibration kernels and the simulated fleet."""
