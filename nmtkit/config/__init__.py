"""Frozen dataclasses that declare each option's type, default and help once."""
