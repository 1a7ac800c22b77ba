"""Training on CPUs: matrix products by torch, and one numba pass between any two of them."""
