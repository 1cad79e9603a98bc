"""Datasets: their sources, packaged copies, splits and samplers."""
