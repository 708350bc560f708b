"""A mask for each box. They are worked out from the video and the final boxes, and no result stores them."""
