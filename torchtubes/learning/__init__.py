"""The detector of a collection: training it on tubes, relabelling videos with it, and grouping what it finds."""
