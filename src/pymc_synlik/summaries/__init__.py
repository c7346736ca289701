"""Ready summaries."""
