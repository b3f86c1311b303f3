"""Figures of maps, and the HTML page."""
