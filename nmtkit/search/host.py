"""Slots whose hypotheses are kept on the host, whatever device the model is on."""

from collections.abc import Sequence

import numpy as np

from nmtkit.config.translation import SearchConfig
from nmtkit.kernels.interface import Ints, Packed
from nmtkit.search.distributions import sample
from nmtkit.search.interface import Hypothesis, Opened, Request, Steps
from nmtkit.search.rules import advance, expand, open_slots
from nmtkit.search.state import PHRASE_WIDTH, Beams, Capacity, Rules, width_of
from nmtkit.search.token_filter import TokenFilter


class HostSlots:
    def __init__(
        self, model: Steps, token_filter: TokenFilter, config: SearchConfig, capacity: Capacity
    ) -> None:
        self._model, self._token_filter, self._config = model, token_filter, config
        self._rules = Rules.of(config)
        slots, entries, source_length, target_length = capacity
        widest = config.width + PHRASE_WIDTH
        length = len(model.lead_in) + target_length + 1
        self._beams = Beams.empty(slots, widest, source_length, length, entries)
        given = ["width", "limit", "prefix_length", "phrase_count", "exact", "allows_unknown"]
        self._given = self._beams.slots[given]
        self._uniforms = np.zeros((slots, length))

    def open(
        self, slots: Ints, requests: Sequence[Request], sources: Packed, prompts: Packed
    ) -> Opened:
        for slot, request, length in zip(slots.tolist(), requests, prompts.lengths, strict=True):
            self._note(slot, request, length - 1)
        entries = open_slots(self._beams, slots, sources, prompts)
        # A slot's first hypothesis has the slot's number.
        return Opened(entries, slots, self._beams.ancestors, self._beams.sources)

    def step(self) -> list[tuple[int, list[Hypothesis]]]:
        beams, model, config = self._beams, self._model, self._config
        tokens, ancestors, sources, choices = expand(beams, self._token_filter, self._rules)
        states = model.step(tokens, ancestors, sources)
        if config.sampling:
            uniforms = self._uniforms[sources.rows, ancestors.lengths - 1]
            candidates = sample(model.head, states, choices, uniforms, config)
        else:
            # One of a hypothesis's candidates may end it, and `width` others may follow it.
            k = min(config.width + 1, len(choices.classes))
            candidates = model.head.top_k(states, k, choices)
        complete = advance(beams, self._token_filter, self._rules, *candidates)
        return self._finished(complete) if len(complete) else []

    def _note(self, slot: int, request: Request, prefilled: int) -> None:
        beams, (limit, prefix, phrases, seed) = self._beams, request[3:7]
        sizes = width_of(request, self._config), limit, len(prefix), len(phrases)
        self._given[slot] = *sizes, request.exact, request.allows_unknown
        if prefix:
            beams.prefixes[slot, : len(prefix)] = prefix
        if phrases:
            ids, offsets, _ = Packed.of(phrases)
            beams.phrases[slot, : len(ids)] = ids
            beams.phrase_offsets[slot, : len(offsets)] = offsets
        if self._config.sampling:
            uniforms = self._uniforms[slot, prefilled:]
            uniforms[: limit + 1] = np.random.default_rng(seed).random(limit + 1)

    def _finished(self, slots: Ints) -> list[tuple[int, list[Hypothesis]]]:
        beams, results = self._beams, []
        finished, exact = beams.slots["finished"][slots], beams.slots["exact"][slots]
        counts = np.where(exact, finished, np.minimum(finished, self._rules.wanted)).tolist()
        rankings = beams.finished[: max(counts), slots].T.tolist()
        for slot, count, ranking in zip(slots.tolist(), counts, rankings, strict=True):
            hypotheses = [
                Hypothesis(beams.finished_tokens[place, slot, :length].tolist(), log_prob, looped)
                for place, (_, log_prob, length, looped) in enumerate(ranking[:count])
            ]
            results.append((slot, hypotheses))
        return results
