"""Checkpoints in other toolkits' formats."""
