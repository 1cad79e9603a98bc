"""Readers and writers of thermal file formats."""
