"""Statistics for reports. Nothing here imports JAX or TensorFlow."""
