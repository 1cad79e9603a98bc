"""Training methods. Each module implements one paper's losses and update step."""
