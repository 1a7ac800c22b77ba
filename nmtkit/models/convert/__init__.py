"""Other toolkits' model formats, read and written."""
