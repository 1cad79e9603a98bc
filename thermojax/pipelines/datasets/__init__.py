"""The commands that check and prepare sources."""
