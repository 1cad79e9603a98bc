"""Readers of the formats that thermal cameras write."""
