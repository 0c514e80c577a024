"""Read trace files into a `Trace`. One file a format; `load.py` has the table of them."""
