"""Frames to windows, and windows' tubes to one result. Every method shares it."""
