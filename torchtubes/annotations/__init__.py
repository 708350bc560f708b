"""What is known of a video: one table of tubes, the journal that edits it, joining, and the choice of samples."""
