"""Beam search over a batch whose slots are refilled as sentences end."""

import gc
import logging
from collections import deque
from collections.abc import Callable

import numpy as np

from nmtkit.config.translation import SearchConfig
from nmtkit.errors import NmtkitError
from nmtkit.kernels.fallback import is_out_of_memory
from nmtkit.kernels.interface import Ints, Lookup, Packed
from nmtkit.models.inputs import pack
from nmtkit.search.distributions import sample
from nmtkit.search.interface import Hypothesis, Request, Steps
from nmtkit.search.rules import advance, expand, open_slots
from nmtkit.search.state import PAGE, PHRASE_WIDTH, Beams, Capacity, Rules, width_of
from nmtkit.search.token_filter import TokenFilter

# Source tokens encoded at once.
_ADMITTED_PER_SLOT = 8

notices = logging.getLogger(__name__)


class Search[Key]:
    """`add` requests while they fit; each `step` returns those that it finds complete."""

    def __init__(
        self, model: Steps, token_filter: TokenFilter, config: SearchConfig, capacity: Capacity
    ) -> None:
        self._model, self._token_filter, self._config = model, token_filter, config
        self._rules = Rules.of(config)
        slots, entries, source_length, target_length = capacity
        length = len(model.lead_in) + target_length + 1
        self._beams = Beams.empty(
            slots, config.width + PHRASE_WIDTH, source_length, length, entries
        )
        given = ["width", "limit", "prefix_length", "phrase_count", "exact", "allows_unknown"]
        self._given = self._beams.slots[given]
        self._uniforms = np.zeros((slots, length))  # For sampling.
        self._unreserved, self._admitted = entries, _ADMITTED_PER_SLOT * slots
        self._free = list(reversed(range(slots)))
        self._running: dict[int, tuple[Key, int]] = {}  # By slot, with the entries reserved.
        self._new: list[tuple[int, Request, int]] = []  # Slots, with the tokens to encode.

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def free_slots(self) -> int:
        return len(self._free)

    def add(self, key: Key, request: Request) -> bool:
        """False if the request must wait for a slot, or for room in the cache."""
        source, prompt = request.format.lengths(request.pair)
        # The most cache entries that it can come to hold.
        written = width_of(request, self._config) * (request.limit + 1)
        reservation = source + len(self._model.lead_in) + prompt - 1 + written + PAGE
        if not self._free or reservation > self._unreserved:
            return False
        self._unreserved -= reservation
        self._running[slot := self._free.pop()] = key, reservation
        self._new.append((slot, request, source or prompt))
        return True

    def step(self) -> list[tuple[Key, list[Hypothesis]]]:
        """Hypotheses come best first. There are none only if the model's scores are not finite."""
        while self._new:
            self._admit()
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
        return self._release(complete) if len(complete) else []

    def _admit(self) -> None:
        """Encode some of the new sources: all at once could take more memory than the cache."""
        chosen, room = [], self._admitted
        while self._new and room > 0:
            chosen.append(self._new.pop())
            room -= chosen[-1][2]
        slots, requests, _ = zip(*chosen, strict=True)
        formats, pairs, *_ = zip(*requests, strict=True)
        sources, prompts, _ = pack(formats, pairs)
        if self._model.lead_in:
            prompts = prompts.after([self._model.lead_in] * len(requests))
        for slot, request, length in zip(slots, requests, prompts.lengths, strict=True):
            self._note(slot, request, length - 1)
        ids = sources._replace(features=None)  # Or the rules would be compiled a second time.
        entries = open_slots(self._beams, rows := np.array(slots, np.int32), ids, prompts)
        if formats[0].has_encoder:
            self._model.admit(sources, entries)
        if len(prompts.ids) > len(requests):
            self._prefill(rows, sources, prompts)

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

    def _prefill(self, slots: Ints, sources: Packed, prompts: Packed) -> None:
        """Read each decoder prompt but for its last token, which the first step reads."""
        is_early = prompts.positions < prompts.lengths.repeat(prompts.lengths) - 1
        rows = slots.repeat(prompts.lengths - 1)  # A slot's first hypothesis has its number.
        self._model.prefill(
            prompts.ids[is_early],
            Lookup(self._beams.ancestors, rows, prompts.positions[is_early] + 1),
            Lookup(self._beams.sources, rows, sources.lengths.repeat(prompts.lengths - 1)),
        )

    def _release(self, slots: Ints) -> list[tuple[Key, list[Hypothesis]]]:
        beams, results = self._beams, []
        finished, exact = beams.slots["finished"][slots], beams.slots["exact"][slots]
        counts = np.where(exact, finished, np.minimum(finished, self._rules.wanted)).tolist()
        rankings = beams.finished[: max(counts), slots].T.tolist()
        for slot, count, ranking in zip(slots.tolist(), counts, rankings, strict=True):
            hypotheses = [
                Hypothesis(beams.finished_tokens[place, slot, :length].tolist(), log_prob, looped)
                for place, (_, log_prob, length, looped) in enumerate(ranking[:count])
            ]
            key, reservation = self._running.pop(slot)
            self._unreserved += reservation
            self._free.append(slot)
            results.append((key, hypotheses))
        return results


class ShrinkingSearch[Key]:
    """Used like the `Search` that `build` makes for a number of slots."""

    def __init__(self, build: Callable[[int], Search[Key]], slots: int) -> None:
        self._build, self._slots = build, slots
        self.unfinished: dict[Key, Request] = {}
        self._postponed: deque[tuple[Key, Request]] = deque()
        self._search = self._largest_possible()

    @property
    def free_slots(self) -> int:
        return 0 if self._postponed else self._search.free_slots

    def add(self, key: Key, request: Request) -> bool:
        if fits := not self._postponed and self._search.add(key, request):
            self.unfinished[key] = request
        return fits

    def step(self) -> list[tuple[Key, list[Hypothesis]]]:
        while self._postponed and self._search.add(*self._postponed[0]):
            self._postponed.popleft()
        try:
            finished = self._search.step()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        else:
            for key, _ in finished:
                del self.unfinished[key]
            return finished
        # Only here, past the handler, does the error no longer hold the old search's memory.
        self._postponed = deque(self.unfinished.items())
        del self._search
        self._halve()
        self._search = self._largest_possible()
        return []

    def _largest_possible(self) -> Search[Key]:
        while True:
            try:
                return self._build(self._slots)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            self._halve()

    def _halve(self) -> None:
        if self._slots == 1:
            raise NmtkitError(
                "Out of memory on a single sentence. Use a smaller --beam, or another --device."
            )
        self._slots //= 2
        gc.collect()
        notices.warning(f"Out of memory: from now on the batch size is {self._slots:,}.")
