"""Beam search over a batch whose slots are refilled as sentences end."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from nmtkit.config.search import SearchConfig
from nmtkit.kernels.interface import Ints, Lookup, Packed
from nmtkit.search.advance import advance
from nmtkit.search.expand import expand, open_slots
from nmtkit.search.grammar import Grammar
from nmtkit.search.interface import Hypothesis, Request, Steps
from nmtkit.search.sampling import sample
from nmtkit.search.state import PAGE, Beams, Rules

Key = TypeVar("Key")

# A request with phrases gets a further hypothesis for each of their tokens, up to this many.
_PHRASE_WIDTH = 28
# Source tokens encoded at once.
_ADMITTED_PER_SLOT = 8


class Capacity(NamedTuple):
    slots: int
    entries: int  # In the model's cache.
    source_length: int
    target_length: int  # Of a request's opening, less its last token, and its limit together.

    @classmethod
    def of(
        cls, slots: int, budget: int, source_length: int, target_length: int, config: SearchConfig
    ) -> "Capacity":
        """Stays within the `budget` of entries, unless a single request could need more."""
        largest = source_length + (config.width + _PHRASE_WIDTH) * (target_length + 2) + PAGE
        return cls(slots, max(min(budget, slots * largest), largest), source_length, target_length)


class Search(Generic[Key]):
    """`add` requests while they fit; each `step` returns those that it completes."""

    def __init__(
        self, model: Steps, grammar: Grammar, config: SearchConfig, capacity: Capacity
    ) -> None:
        self._model, self._grammar, self._config = model, grammar, config
        self._rules = Rules(
            np.float32(config.margin),
            np.float32(config.lenpen),
            1 if config.sampling else config.candidates,
            config.min_len,
            config.no_repeat_ngram_size,
            not config.raw,
        )
        slots, entries, source_length, target_length = capacity
        widest = config.width + _PHRASE_WIDTH
        length = len(model.lead_in) + target_length + 1
        self._beams = Beams.empty(slots, widest, source_length, length, entries)
        self._given = self._beams.slots[["width", "limit", "prefix_length", "phrase_count"]]
        self._uniforms = np.zeros((slots, length))
        self._unreserved = entries
        self._free = list(reversed(range(slots)))
        self._running: dict[int, tuple[Key, Request]] = {}
        self._new: list[int] = []

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def free_slots(self) -> int:
        return len(self._free)

    def add(self, key: Key, request: Request) -> bool:
        """False if the request must wait for a slot, or for room in the cache."""
        width, reservation = self._needs(request)
        if not self._free or reservation > self._unreserved:
            return False
        self._unreserved -= reservation
        slot, beams = self._free.pop(), self._beams
        self._running[slot] = key, request
        self._new.append(slot)
        _, _, limit, prefix, phrases, seed, _ = request
        self._given[slot] = width, limit, len(prefix), len(phrases)
        if prefix:
            beams.prefixes[slot, : len(prefix)] = prefix
        if phrases:
            ids, offsets, _ = Packed.of(phrases)
            beams.phrases[slot, : len(ids)] = ids
            beams.phrase_offsets[slot, : len(offsets)] = offsets
        if self._config.sampling:
            uniforms = self._uniforms[slot, self._recalled(request) :]
            uniforms[: limit + 1] = np.random.default_rng(seed).random(limit + 1)
        return True

    def step(self) -> list[tuple[Key, list[Hypothesis]]]:
        """Hypotheses come best first. There are none only if the model's scores are not finite."""
        beams, model, config = self._beams, self._model, self._config
        while self._new:
            self._admit()
        tokens, ancestors, sources, choices = expand(beams, self._grammar, self._rules)
        states = model.step(tokens, ancestors, sources)
        if config.sampling:
            uniforms = self._uniforms[sources.rows, ancestors.lengths - 1]
            candidates = sample(model.head, states, choices, uniforms, config)
        else:
            # One of a hypothesis's candidates may end it, and `width` others may follow it.
            k = min(config.width + 1, len(choices.classes))
            candidates = model.head.top_k(states, k, choices)
        complete = advance(beams, self._grammar, self._rules, *candidates)
        return self._release(complete) if len(complete) else []

    def _admit(self) -> None:
        """Encode some of the new sources: all at once could take more memory than the cache."""
        chosen, requests, room = [], [], _ADMITTED_PER_SLOT * len(self._beams.slots)
        while self._new and room > 0:
            chosen.append(slot := self._new.pop())
            requests.append(self._running[slot][1])
            room -= len(requests[-1].source)
        slots, sources = np.array(chosen, np.int32), Packed.of([each.source for each in requests])
        openings = [[*self._model.lead_in, *each.opening] for each in requests]
        entries = open_slots(self._beams, slots, sources, Packed.of(openings))
        if features := [each.features for each in requests if each.features is not None]:
            sources = sources._replace(features=np.concatenate(features))
        self._model.admit(sources, entries)
        if max(map(len, openings)) > 1:
            self._recall(slots, sources, Packed.of([opening[:-1] for opening in openings]))

    def _recall(self, slots: Ints, sources: Packed, earlier: Packed) -> None:
        rows = slots.repeat(earlier.lengths)  # A slot's first hypothesis has the slot's number.
        self._model.recall(
            earlier.ids,
            Lookup(self._beams.ancestors, rows, earlier.positions + 1),
            Lookup(self._beams.sources, rows, sources.lengths.repeat(earlier.lengths)),
        )

    def _needs(self, request: Request) -> tuple[int, int]:
        """The request's beam width, and the most cache entries that it can come to hold."""
        width = self._config.width
        if request.phrases:
            width += min(sum(map(len, request.phrases)), _PHRASE_WIDTH)
        given = len(request.source) + self._recalled(request)
        return width, given + width * (request.limit + 1) + PAGE

    def _recalled(self, request: Request) -> int:
        return len(self._model.lead_in) + len(request.opening) - 1

    def _release(self, slots: Ints) -> list[tuple[Key, list[Hypothesis]]]:
        beams, results = self._beams, []
        counts = beams.slots["finished"][slots].tolist()
        rankings = beams.finished[: self._rules.wanted, slots].T.tolist()
        for slot, count, ranking in zip(slots.tolist(), counts, rankings, strict=True):
            key, request = self._running.pop(slot)
            self._unreserved += self._needs(request)[1]
            self._free.append(slot)
            hypotheses = [
                Hypothesis(beams.finished_tokens[place, slot, :length].tolist(), log_prob, looped)
                for place, (_, log_prob, length, looped) in enumerate(ranking[:count])
            ]
            results.append((key, hypotheses))
        return results
