"""Feature extractors with published architectures."""
