"""From a data folder to a run folder."""
