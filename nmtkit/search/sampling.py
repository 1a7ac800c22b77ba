"""Drawing the next token in place of taking the best ones."""

import numpy as np

from nmtkit.config.search import SearchConfig
from nmtkit.kernels.interface import Array, Choices, Floats, Head, Ints
from nmtkit.search.dense import all_candidates


def sample(
    head: Head, states: Array, choices: Choices, uniforms: Floats, config: SearchConfig
) -> tuple[Floats, Ints]:
    """Like `Head.top_k` with k = 1, for a token drawn by each row's number in [0, 1)."""
    if config.sampling_topk:
        k = min(config.sampling_topk, len(choices.classes))
        log_probs, tokens = head.top_k(states, k, choices)
    else:
        k = len(choices.classes)
        log_probs, tokens = all_candidates(head.log_probs(states), choices)
    columns = np.tile(np.arange(k - 1, log_probs.shape[1]), (len(log_probs), 1))
    for row, uniform in enumerate(uniforms):
        columns[row, 0] = _draw(log_probs[row, :k], uniform, config)
    return np.take_along_axis(log_probs, columns, 1), np.take_along_axis(tokens, columns, 1)


def _draw(log_probs: Floats, uniform: float, config: SearchConfig) -> int:
    best = log_probs.max()
    if not np.isfinite(best):
        return 0
    weights = np.exp((log_probs - best) / config.temperature)
    if config.sampling_topp < 1:
        falling = np.sort(weights)[::-1]
        held = falling.cumsum(dtype=np.float64)
        weights[weights < falling[held.searchsorted(config.sampling_topp * held[-1])]] = 0
    cumulative = weights.cumsum(dtype=np.float64)
    return int(cumulative.searchsorted(uniform * cumulative[-1], side="right"))
