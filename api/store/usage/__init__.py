"""Rows of GPU use, with the label sets, jobs and hosts that they are filed under."""
