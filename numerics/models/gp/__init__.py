"""Gaussian processes: kernels, their evidence and their posteriors."""
