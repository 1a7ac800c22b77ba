"""Scores over strings."""
