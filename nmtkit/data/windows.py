"""Neighbouring sentences of a document, joined so that a model learns to use its context.

Each keeps its end token, which divides it from the next. Windows do not overlap, so a pass over
the data costs what it would without context.
"""

import numpy as np
from numpy.typing import NDArray

from nmtkit.data.shards import Integers

# The chance of a further cut between two sentences. Some must stand alone, as a first one does.
_CUT = 0.1


def document_starts(places: Integers, documents: Integers) -> NDArray[np.bool_]:
    """For sentences from these places in a split: whether the one before is not its context."""
    return (np.diff(places, prepend=-2) != 1) | (np.diff(documents, prepend=-1) != 0)


def window_starts(starts: NDArray[np.bool_], context: int, random: np.random.Generator) -> Integers:
    """The first sentence of each window, given those that start a document."""
    starts = starts | (random.random(len(starts)) < _CUT)
    owners, firsts, size = starts.cumsum() - 1, np.flatnonzero(starts), context + 1
    # Cuts move from epoch to epoch, so that each sentence is seen with all its context.
    needs_cuts = np.diff(firsts, append=len(starts)) > size
    shifts = random.integers(size, size=len(firsts)) * needs_cuts - firsts
    return np.flatnonzero(starts | ((np.arange(len(starts)) + shifts[owners]) % size == 0))
