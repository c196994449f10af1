"""A reader for each kind of file, which finds the table in it."""
