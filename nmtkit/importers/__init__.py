"""Other toolkits' weights as checkpoints."""
