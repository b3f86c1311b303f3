"""Pixels, µm/px, tissue, regions and the patch grid. Nothing here needs torch."""
