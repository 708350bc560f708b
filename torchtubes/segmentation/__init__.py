"""Masks of whatever a box or a point shows, with no notion of classes."""
