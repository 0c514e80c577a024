"""Names Slurm's jobs from a dump of its accounting."""
