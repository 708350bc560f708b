"""Extraction from many videos: finding them, skipping finished ones, surviving bad ones, sharing them out."""
