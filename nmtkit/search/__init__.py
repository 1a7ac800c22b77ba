"""Beam search and sampling over the step interface."""
