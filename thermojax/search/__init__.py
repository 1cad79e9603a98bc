"""Gradient-free fitting: principal component analysis and population-based optimizers."""
