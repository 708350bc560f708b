"""Compiling, precision and stage timing."""
