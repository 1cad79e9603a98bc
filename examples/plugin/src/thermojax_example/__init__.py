"""An example thermojax plugin. `pyproject.toml` registers its three modules."""
