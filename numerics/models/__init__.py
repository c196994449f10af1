"""The regression models, and their blend by held-out error."""
