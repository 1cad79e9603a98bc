"""Image files, radiometry and geometry. Nothing here imports JAX or TensorFlow."""
