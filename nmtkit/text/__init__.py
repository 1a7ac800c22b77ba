"""Lines, sentences and subwords."""
