"""Who holds each GPU: processes, their jobs, and what the schedulers have allocated."""
