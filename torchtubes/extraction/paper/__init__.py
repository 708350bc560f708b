"""Puscas et al. (ICCV 2015). `method.py` is its flow chart."""
