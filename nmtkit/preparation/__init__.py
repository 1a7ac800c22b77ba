"""From raw text to tokenizers and a data folder."""
