"""Telling a lack of memory from other errors, without importing torch."""

# The allocators of torch for a CPU, of torch, Triton and the driver for a GPU, and of cuBLAS.
_SIGNS = "allocate memory", "out of memory", "ALLOC_FAILED"


def is_out_of_memory(error: Exception) -> bool:
    said = isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS)
    return said or isinstance(error, MemoryError)
