"""An alignment made ready to draw, the same for every medium."""

import re
from typing import NamedTuple, Self

import numpy as np

from nmtkit.forced.alignment import MAX_TOKENS, TINY, Alignment
from nmtkit.kernels.interface import Floats
from nmtkit.text.tokenizer import normalize

# Escape codes would drive the terminal, and direction overrides would turn a map's rows around.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    return _CONTROLS.sub("\ufffd", normalize(text))


class Place(NamedTuple):
    line: int
    sentence: int | None = None

    def __str__(self) -> str:
        return f"Line {self.line}" + (f", sentence {self.sentence}" if self.sentence else "")


class HeatMap(NamedTuple):
    place: Place
    source: str
    target: str
    columns: list[str]
    rows: list[str]
    shares: Floats | None  # [rows, columns]; a row sums to 1.
    probabilities: Floats | None  # [rows]

    @classmethod
    def of(cls, place: Place, alignment: Alignment) -> Self:
        weights, log_probs = alignment.weights, alignment.log_probs
        return cls(
            place,
            harmless(alignment.source),
            harmless(alignment.target),
            list(map(harmless, alignment.source_units)),
            list(map(harmless, alignment.target_units)),
            None if weights is None else weights / np.maximum(weights.sum(1, keepdims=True), TINY),
            None if log_probs is None else np.exp(log_probs),
        )

    @property
    def why_no_map(self) -> str:
        if not (self.columns and self.rows):
            return f"No map: the {'translation' if self.columns else 'source'} is empty."
        return f"No map: over {MAX_TOKENS:,} tokens. Put each sentence on a line of its own."
