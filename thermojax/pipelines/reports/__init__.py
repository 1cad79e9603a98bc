"""HTML and console summaries."""
