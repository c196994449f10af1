"""Fitting the labels, recovering the network, and predicting."""
