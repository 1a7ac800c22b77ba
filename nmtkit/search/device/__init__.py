"""The search's state as torch tensors, and its step as operations on all slots at once.

`search.expand` and `search.advance` define the rules, and tests hold these forms equal to them.
"""
