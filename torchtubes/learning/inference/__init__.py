"""From the detector's boxes in some frames to a video's tubes."""
