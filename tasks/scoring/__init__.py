"""Scoring every row of the pool, and drawing candidates by their scores."""
