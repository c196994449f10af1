"""Input spaces: the distribution of each input, and what ties the inputs together."""
