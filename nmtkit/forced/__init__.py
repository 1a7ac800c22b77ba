"""Teacher-forced passes, which yield scores and attention for given translations."""
