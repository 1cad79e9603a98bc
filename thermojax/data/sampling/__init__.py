"""Drawing and augmenting training examples."""
