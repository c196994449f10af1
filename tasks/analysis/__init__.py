"""What a fitted model says of its pool: which inputs matter, and how the target is distributed."""
