"""Keeps stored rows of GPU use in memory as columns, which rankings sum with numpy."""
