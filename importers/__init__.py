"""Loads GPU time that was measured elsewhere: one reader a format, and one way to charge time."""
