"""Features of boxes and pixels."""
