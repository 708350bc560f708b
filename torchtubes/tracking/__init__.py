"""Linking boxes over time."""
