"""Running trained models on files."""
