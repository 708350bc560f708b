"""Optical flow, camera motion and point tracks."""

FLOW_STRIDE = 2  # flow, and every map made from it, is half the size of the frames
