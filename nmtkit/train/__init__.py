"""From a data folder to checkpoints."""
