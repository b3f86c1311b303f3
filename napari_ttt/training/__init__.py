"""Joint training of a classifier and its self-supervised head, and profiles."""
