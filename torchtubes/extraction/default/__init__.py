"""The default method. `method.py` is its flow chart."""
