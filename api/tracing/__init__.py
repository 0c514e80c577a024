"""The server's side of tracing: choosing processes, reaching daemons, and keeping and analysing files."""
