"""Requests in, hypotheses out. The neural engine also scores and aligns given translations."""
