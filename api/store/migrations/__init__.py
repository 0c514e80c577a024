"""Schema history. A released migration never changes."""
