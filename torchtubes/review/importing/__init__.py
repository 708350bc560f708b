"""Taking back an export that was corrected in another tool."""
