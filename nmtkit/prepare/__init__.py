"""From raw text to vocabularies and data folders."""
