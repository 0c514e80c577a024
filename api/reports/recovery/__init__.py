"""What can be recovered: its hours and cost, their cause, and what to do."""
