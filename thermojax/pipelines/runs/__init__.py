"""The lifecycle of a run: training, resuming, evaluating and importing."""
