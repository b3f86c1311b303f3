"""One file for each kind of image, behind one small interface."""
