"""Whole studies on a labelled file, beside random labels."""
