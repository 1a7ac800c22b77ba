"""Frozen dataclasses in which each option's type, default and help stand once."""
