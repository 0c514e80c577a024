"""Things to measure: the embedding cache, a small recommendation model and the simulated fleet."""
