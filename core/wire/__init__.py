"""What daemons, probes and servers send each other."""
