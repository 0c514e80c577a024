"""Commands that run on a GPU host."""
