"""Tells owners of their waste: what is due, its words, its address and its delivery."""
