"""Border ablation: the same patches with less and less of their surroundings."""
