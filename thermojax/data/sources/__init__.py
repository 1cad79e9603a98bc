"""Listing, packaging and writing sources of records."""
