"""Video in, result files, truth files and weights."""
