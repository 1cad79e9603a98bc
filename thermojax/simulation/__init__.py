"""The phantom: simulated people, streets and cameras."""
