"""A first run that needs no data and no download."""
