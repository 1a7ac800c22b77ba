"""Training pairs made from stored ones: windows of context, and damaged copies to denoise.

Each keeps its end token, which divides it from the next. Windows do not overlap, so a pass over
the data costs what it would without context.

If German is only ever translated into English, a model need not look at the tag to know its task.
Restoring text teaches it to heed the tag, and to encode all languages alike (Wang et al. 2021).
"""

import numpy as np
from numpy.typing import NDArray

from nmtkit.data.shards import Integers, TokenStream

# The chance of a further cut between two sentences. Some must stand alone, as a first one does.
_CUT = 0.1

_DROPPED = 0.15
_REPLACED = 0.1
_FARTHEST_MOVE = 3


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


def with_denoising(
    source: TokenStream, target: TokenStream, share: float, random: np.random.Generator
) -> TokenStream:
    """`source`, with about this share of its sentences replaced."""
    chosen = np.flatnonzero(random.random(len(source)) < share)
    both = TokenStream.joined([source, _damaged(*target.gather(chosen), random)])
    picks = np.arange(len(source))
    picks[chosen] = len(source) + np.arange(len(chosen))
    return TokenStream(*both.gather(picks))


def _damaged(ids: np.ndarray, offsets: np.ndarray, random: np.random.Generator) -> TokenStream:
    """Tokens are moved, replaced and dropped, but for the end tokens."""
    count, lengths = len(ids), np.diff(offsets)
    words = ids != ids[-1:]
    moves = np.where(words, random.uniform(0, _FARTHEST_MOVE, count), np.inf)
    ids = ids[np.lexsort((np.arange(count) + moves, (~words).cumsum() - ~words))]
    ids = np.where(words & (random.random(count) < _REPLACED), _others(ids, words, random), ids)
    kept = ~words | (random.random(count) >= _DROPPED)
    sentences = np.arange(len(lengths)).repeat(lengths)
    return TokenStream(ids[kept], np.append(0, np.bincount(sentences[kept]).cumsum()))


def _others(ids: np.ndarray, words: np.ndarray, random: np.random.Generator) -> np.ndarray:
    others = ids.copy()
    others[words] = random.permutation(ids[words])
    return others
