"""Models of targets that are not one number: classes and curves."""
