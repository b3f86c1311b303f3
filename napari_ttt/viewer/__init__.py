"""The napari plugin: the only package that knows Qt. It imports torch only off the UI thread."""
