"""The two ways in which a Transformer learns where a token stands."""

import numpy as np

from nmtkit.config.model import MAX_POSITIONS
from nmtkit.kernels.interface import Floats, Ints


def sinusoids(width: int) -> Floats:
    """[MAX_POSITIONS, width]: sines in the first half, cosines in the second, as in Marian."""
    angles = np.arange(MAX_POSITIONS)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=1, dtype=np.float32)


def distance_buckets(count: int, reach: int, causal: bool) -> Ints:
    """T5's class for each distance from -reach to reach: exact when near, logarithmic when far."""
    signed = np.arange(-reach, reach + 1)
    if causal:
        distances, first = np.maximum(-signed, 0), np.zeros_like(signed)
    else:
        count //= 2
        distances, first = np.abs(signed), (signed > 0) * count
    exact = count // 2
    share = np.log2(np.maximum(distances, exact) / exact) / np.log2(reach / exact)
    far = np.minimum(exact + (share * (count - exact)).astype(int), count - 1)
    return (first + np.where(distances < exact, distances, far)).astype(np.int32)
