"""Records, metric arithmetic, settings and the HTTP client that every other part shares."""
