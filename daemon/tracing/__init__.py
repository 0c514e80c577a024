"""The daemon's side of tracing: which processes can be traced, and capturing them when the server asks."""
