"""Candidates from a whole distribution, which sampling and ensembles need."""

import numpy as np

from nmtkit.kernels.interface import Choices, Floats, Ints


def all_candidates(log_probs: Floats, choices: Choices) -> tuple[Floats, Ints]:
    """Like `Head.top_k` for the whole vocabulary, but in its own order."""
    classes, allowed, banned, asked, _ = choices
    asked_scores = np.where(asked < 0, -np.inf, np.take_along_axis(log_probs, asked, 1))
    log_probs = np.where(allowed.take(classes, axis=1), log_probs, -np.inf)
    rows, columns = np.nonzero(banned >= 0)
    log_probs[rows, banned[rows, columns]] = -np.inf
    tokens = np.broadcast_to(np.arange(len(classes), dtype=np.int32), log_probs.shape)
    return np.hstack([log_probs, asked_scores]), np.hstack([tokens, asked])
