"""What needs a whole distribution over the next token: sampling and ensembles."""

from collections.abc import Sequence

import numpy as np

from nmtkit.config.translation import SearchConfig
from nmtkit.kernels.interface import Array, Choices, Floats, Head, Ints, Lookup, Packed
from nmtkit.search.interface import Steps


def all_candidates(log_probs: Floats, choices: Choices) -> tuple[Floats, Ints]:
    """Like `Head.top_k` for the whole vocabulary, but in its own order."""
    classes, allowed, banned, asked, _ = choices
    asked_scores = np.where(asked < 0, -np.inf, np.take_along_axis(log_probs, asked, 1))
    log_probs = np.where(allowed.take(classes, axis=1), log_probs, -np.inf)
    rows, columns = np.nonzero(banned >= 0)
    log_probs[rows, banned[rows, columns]] = -np.inf
    tokens = np.broadcast_to(np.arange(len(classes), dtype=np.int32), log_probs.shape)
    return np.hstack([log_probs, asked_scores]), np.hstack([tokens, asked])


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


class Ensemble:
    """Its decoder states are a list of its members', and it is its own head."""

    def __init__(self, members: Sequence[Steps]) -> None:
        self.members, self.head = members, self
        self.lead_in = members[0].lead_in

    def admit(self, sources: Packed, entries: Ints) -> None:
        for member in self.members:
            member.admit(sources, entries)

    def prefill(self, tokens: Ints, ancestors: Lookup, sources: Lookup) -> None:
        for member in self.members:
            member.prefill(tokens, ancestors, sources)

    def step(self, tokens: Ints, ancestors: Lookup, sources: Lookup) -> list[Array]:
        return [member.step(tokens, ancestors, sources) for member in self.members]

    def log_probs(self, states: list[Array]) -> Floats:
        pairs = zip(self.members, states, strict=True)
        total = sum(np.exp(member.head.log_probs(own)) for member, own in pairs)
        return np.log(np.maximum(total / len(self.members), np.finfo(np.float32).tiny))

    def top_k(self, states: list[Array], k: int, choices: Choices) -> tuple[Floats, Ints]:
        size = len(choices.classes)
        scores, tokens = all_candidates(self.log_probs(states), choices)
        best = np.argpartition(scores[:, :size], -k)[:, -k:]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)
        columns = np.hstack([best, np.tile(np.arange(size, scores.shape[1]), (len(best), 1))])
        return np.take_along_axis(scores, columns, 1), np.take_along_axis(tokens, columns, 1)
