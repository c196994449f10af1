"""Where a study stands, as data and in words."""
