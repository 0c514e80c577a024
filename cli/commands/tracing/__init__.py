"""Commands that capture and diagnose traces."""
