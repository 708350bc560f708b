"""Measuring the extractor: time, memory, operations and accuracy."""
