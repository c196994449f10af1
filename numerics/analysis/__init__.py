"""What can be said of a fitted model: its error, and the region that it covers."""
