"""Plots as plain data, and drawing them into files."""
