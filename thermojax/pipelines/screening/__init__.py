"""The commands that record, calibrate, screen and serve."""
