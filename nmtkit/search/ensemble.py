"""Several models behind the step interface, with their probabilities averaged."""

from collections.abc import Sequence

import numpy as np

from nmtkit.kernels.interface import Array, Choices, Floats, Ints, Lookup, Packed
from nmtkit.search.dense import all_candidates
from nmtkit.search.interface import Steps


class Ensemble:
    """Its decoder states are a list of its members', and it is its own head."""

    def __init__(self, members: Sequence[Steps]) -> None:
        self.members, self.head = members, self
        self.lead_in = members[0].lead_in

    def admit(self, sources: Packed, entries: Ints) -> None:
        for member in self.members:
            member.admit(sources, entries)

    def recall(self, tokens: Ints, ancestors: Lookup, sources: Lookup) -> None:
        for member in self.members:
            member.recall(tokens, ancestors, sources)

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
