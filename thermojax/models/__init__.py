"""Flax Linen networks, and the files that hold their weights."""
