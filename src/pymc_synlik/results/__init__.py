"""What the groups of a result hold, and how findings are worded."""
