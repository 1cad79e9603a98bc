"""The training loop and its components: devices, batches, checkpoints and metric writers."""
