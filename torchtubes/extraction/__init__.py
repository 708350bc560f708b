"""Tube extraction: from frames to ranked tubes."""
