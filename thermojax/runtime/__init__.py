"""Running trained models on files. Nothing here imports JAX or TensorFlow."""
