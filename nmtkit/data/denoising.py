"""Pairs whose source is a damaged copy of their target.

If German is only ever translated into English, a model need not look at the tag to know its task.
Restoring text teaches it to heed the tag, and to encode all languages alike (Wang et al. 2021).
"""

import numpy as np

from nmtkit.data.shards import TokenStream

_DROPPED = 0.15
_REPLACED = 0.1
_FARTHEST_MOVE = 3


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
