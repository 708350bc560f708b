"""Measuring extraction, detection and training: time, memory and accuracy."""
