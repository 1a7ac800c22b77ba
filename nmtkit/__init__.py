"""A fast neural machine translation toolkit."""
