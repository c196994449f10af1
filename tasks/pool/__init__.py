"""Reading or generating the pool, and storing it."""
