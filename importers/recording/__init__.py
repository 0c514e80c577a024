"""Recordings: CSV files with one row for each GPU and sample. docs/recordings.md gives the format."""
