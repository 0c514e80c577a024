"""What jobs ask of their host's CPUs and storage."""
