"""One module for each thing that starts jobs, and the table that chooses among them."""
