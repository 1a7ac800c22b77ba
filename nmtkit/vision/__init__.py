"""From picture files to the features that a model reads."""
