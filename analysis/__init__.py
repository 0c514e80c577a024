"""Turn trace files into reports. Needs no GPU, server or database."""
