"""From lines to lines."""
