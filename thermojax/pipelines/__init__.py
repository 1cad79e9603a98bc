"""Whole jobs, from files to files. Each command calls one function here."""
