"""Networks that generate images, and their discriminators."""
