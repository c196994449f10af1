"""Weighted samples of rows: Algorithm 2, the independent and the pivotal samplers."""
