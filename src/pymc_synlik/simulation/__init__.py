"""The one engine that turns parameters and seeds into summaries."""
