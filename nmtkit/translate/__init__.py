"""Segments in, translations out: split, protect, search, check, repair and restore."""
