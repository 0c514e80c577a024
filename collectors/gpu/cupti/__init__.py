"""SM counters from CUPTI's PM sampling, which runs in a child process."""
