"""Files that work without labelwise."""
