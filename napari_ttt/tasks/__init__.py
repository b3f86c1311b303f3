"""Self-supervised losses and augmentations."""
