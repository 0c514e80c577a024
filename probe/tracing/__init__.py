"""Takes torch.profiler traces inside the job, when the daemon asks."""
