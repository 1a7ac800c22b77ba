"""Scoring translations: against references, by a model, or by people."""
