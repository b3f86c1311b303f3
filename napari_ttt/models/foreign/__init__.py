"""Classifiers that other tools made."""
