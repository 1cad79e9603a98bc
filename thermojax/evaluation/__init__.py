"""Metrics, and evaluators that access a model only through its predict function."""
