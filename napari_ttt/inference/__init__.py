"""The one path from patches to probabilities and features."""
