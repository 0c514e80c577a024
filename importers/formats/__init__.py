"""Reads other tools' files as the columns of a recording. `table.py` lists the readers."""
