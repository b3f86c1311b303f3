"""Test-time adaptation: one file a method, behind one small interface."""
