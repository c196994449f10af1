"""Planning each round, and choosing its rows."""
