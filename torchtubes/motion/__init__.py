"""Optical flow, camera motion and point tracks."""
