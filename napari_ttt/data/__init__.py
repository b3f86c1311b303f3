"""Patch sources, data sets with or without labels, and their splits."""
