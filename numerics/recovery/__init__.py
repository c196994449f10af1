"""Recovering one two-layer network from a model's predictions."""
