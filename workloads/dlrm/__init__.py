"""A small recommendation model that trains through the embedding cache."""
