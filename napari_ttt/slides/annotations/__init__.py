"""Shapes that other programs drew, as regions and as ground truth."""
