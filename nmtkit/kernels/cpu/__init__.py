"""Kernels for CPUs, written in numba on explicit vectors."""
