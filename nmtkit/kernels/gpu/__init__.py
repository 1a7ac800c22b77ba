"""Triton kernels for a GPU, and the layers that use them. The rest is plain torch."""
