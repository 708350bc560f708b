"""The detector: its network, its loss, its classes and its file."""
