"""The stages of a study, which the flows and the Python functions both run."""
