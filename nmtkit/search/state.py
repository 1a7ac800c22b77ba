"""The search's whole state, as arrays of fixed shape.

Axes: S slots, each a request; R rows, each a hypothesis; L positions; E cache entries.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nmtkit.config.translation import SearchConfig
from nmtkit.kernels.compiler import inline
from nmtkit.kernels.interface import Ints
from nmtkit.search.interface import MAX_PHRASES, Request

# The most hypotheses beyond the usual beam. A request gets one for each token of its phrases.
PHRASE_WIDTH = 28
# Cache entries are handed out in pages, so that a sentence's entries lie together in memory.
PAGE = 16
NO_PAGE = -1

SLOT = np.dtype(
    [
        ("live", "i4"),  # Hypotheses still growing; they fill the slot's first places.
        ("finished", "i4"),
        ("width", "i4"),  # The most of either kind.
        ("position", "i4"),  # Tokens that each live hypothesis has.
        ("prefilled", "i4"),  # Tokens of the decoder prompt before its last.
        ("limit", "i4"),
        ("repeats", "i4"),  # Copies of a phrase in a row that count as a loop.
        ("source_length", "i4"),
        ("prefix_length", "i4"),
        ("phrase_count", "i4"),
        ("exact", "i4"),
        ("allows_unknown", "i4"),
        ("page", "i4"),  # The newest in the list of pages that the slot holds.
        ("entries", "i4"),  # How many it has used.
    ]
)
HYPOTHESIS = np.dtype(
    [
        ("log_prob", "f4"),
        ("state", "i4"),  # In the token filter.
        ("met", "i4"),  # A bit for each phrase that it holds.
        ("looped", "i4"),
    ]
)
FINISHED = np.dtype(
    [("score", "f4"), ("log_prob", "f4"), ("length", "i4"), ("looped", "?")], align=True
)


class Capacity(NamedTuple):
    slots: int
    entries: int  # In the model's cache.
    source_length: int
    target_length: int  # Of a decoder prompt, less its last token, and a limit together.

    @classmethod
    def of(
        cls,
        slots: int,
        budget: int,
        source_length: int,
        target_length: int,
        config: SearchConfig,
        phrases: bool = True,
    ) -> "Capacity":
        """Stays within the `budget` of entries, unless a single request could need more."""
        widest = config.width + PHRASE_WIDTH * phrases
        largest = source_length + widest * (target_length + 2) + PAGE
        return cls(slots, max(min(budget, slots * largest), largest), source_length, target_length)


def width_of(request: Request, config: SearchConfig) -> int:
    return config.width + min(request.wider + sum(map(len, request.phrases)), PHRASE_WIDTH)


class Rules(NamedTuple):
    margin: np.float32
    lenpen: np.float32
    wanted: int  # Finished hypotheses that a request returns, unless it is exact.
    min_length: int
    banned_ngram: int
    stop_loops: bool

    @classmethod
    def of(cls, config: SearchConfig) -> "Rules":
        return cls(
            np.float32(config.margin),
            np.float32(config.lenpen),
            1 if config.sampling else config.candidates,
            config.min_len,
            config.no_repeat_ngram_size,
            not config.raw,
        )


class Beams(NamedTuple):
    slots: NDArray[Any]  # [S] of SLOT
    sources: Ints  # [S, source positions] cache entries
    prefixes: Ints  # [S, L]
    phrases: Ints  # [S, L] laid end to end
    phrase_offsets: Ints  # [S, MAX_PHRASES + 1]
    hypotheses: NDArray[Any]  # [R] of HYPOTHESIS
    tokens: Ints  # [R, L] decoder inputs: the last of the prompt, then the translation
    ancestors: Ints  # [R, L] the cache entries of the prefilled tokens, then of those
    finished: NDArray[Any]  # [width, S] of FINISHED, best first
    finished_tokens: Ints  # [width, S, L]
    links: Ints  # [E / PAGE + 1] each page's successor in its list; the last heads the free list

    @classmethod
    def empty(
        cls, slots: int, width: int, source_length: int, length: int, entries: int
    ) -> "Beams":
        links = np.arange(1, entries // PAGE + 2, dtype=np.int32)
        links[-2:] = NO_PAGE, 0
        # Rows are mostly empty. At a power of two apart, their starts would share few cache sets.
        length, source_length = ((size + 15) // 32 * 32 + 16 for size in (length, source_length))
        return cls(
            slots=np.zeros(slots, SLOT),
            sources=np.zeros((slots, source_length), np.int32),
            prefixes=np.zeros((slots, length), np.int32),
            phrases=np.zeros((slots, length), np.int32),
            phrase_offsets=np.zeros((slots, MAX_PHRASES + 1), np.int32),
            hypotheses=np.zeros(2 * width * slots, HYPOTHESIS),
            tokens=np.zeros((2 * width * slots, length), np.int32),
            ancestors=np.zeros((2 * width * slots, length), np.int32),
            finished=np.zeros((width, slots), FINISHED),
            finished_tokens=np.zeros((width, slots, length), np.int32),
            links=links,
        )


@inline
def row_of(slots: NDArray[Any], slot: int, place: int, position: int) -> int:
    """Even and odd positions take turns at two rows, so children never overwrite a parent."""
    return (2 * place + position % 2) * len(slots) + slot


@inline
def margin_of(beams: Beams, slot: int, rules: Rules) -> np.float32:
    """How far a hypothesis may fall behind the best.

    The less sure the model is of a sentence, the further one can come from behind, so the margin
    grows with the best hypothesis's cost per token, starting from a guess of half a nat.
    """
    if beams.slots[slot].exact:
        return np.float32(np.inf)
    position = beams.slots[slot].position
    cost = 1 - beams.hypotheses[row_of(beams.slots, slot, 0, position)].log_prob
    return np.float32(rules.margin * (0.5 + cost / (position + 2)))


@inline
def take_entry(links: Ints, slot: Any) -> int:
    """New pages are those freed last, so that no more memory is touched than is needed at once."""
    if slot.entries % PAGE == 0:
        page = links[-1]
        links[-1], links[page] = links[page], slot.page
        slot.page = page
    slot.entries += 1
    return slot.page * PAGE + (slot.entries - 1) % PAGE


@inline
def free_entries(links: Ints, slot: Any) -> None:
    while slot.page != NO_PAGE:
        page = slot.page
        slot.page, links[page] = links[page], links[-1]
        links[-1] = page
