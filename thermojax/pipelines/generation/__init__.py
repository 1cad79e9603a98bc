"""The commands that synthesize and edit images."""
