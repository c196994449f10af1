"""Pick the few rows worth labelling, collect their labels, and fit a regression."""
