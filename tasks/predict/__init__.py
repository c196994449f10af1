"""Apply a study's model to a table, an array or its own pool, of any length."""
