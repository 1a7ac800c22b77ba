"""Signs that a translation is bad, which need no reference. `translate` and `score` share them."""
