"""`labelwise serve`: studies on a schedule."""
