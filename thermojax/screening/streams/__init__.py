"""Streams of frames from cameras, videos and recordings."""
