"""Telling tissue, glass and ink apart on an overview of a slide."""
