"""Discovering and following the look-alikes of one marked object."""
