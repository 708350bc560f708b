"""Looking at results and correcting them: the review app, the report, and labels from other tools."""
