"""One file for each method or sweep. They install as `thermojax.configs`."""
