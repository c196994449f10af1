"""Calling a user's program or function for one row, in a process of its own."""
