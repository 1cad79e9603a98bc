"""Running sweeps and collecting their results."""
