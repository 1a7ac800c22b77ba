"""Which training pairs are dropped, and why."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from nmtkit.config.preparation import MAX_CHARACTERS, MAX_SUBWORDS, CorpusConfig
from nmtkit.data.shards import Integers
from nmtkit.text.tokenizer import Tokenizer

# Tokens allowed beyond the ratio, which says little about "Thanks" and "Je vous remercie".
_RATIO_SLACK = 4


class Verdict(IntEnum):
    KEPT = 0
    HELD_OUT = 1
    EMPTY = 2
    TOO_LONG = 3
    MISMATCHED = 4


@dataclass(frozen=True)
class LengthFilter:
    max_length: int
    max_ratio: float
    usual_ratio: float  # Target tokens for each source token, which depends on the languages.
    captions: bool = False  # They have no source to be compared with.

    @classmethod
    def fit(
        cls, source: Integers, target: Integers, tokenizer: Tokenizer, config: CorpusConfig
    ) -> Self:
        """Take the usual ratio from the lengths of some random pairs."""
        whole = (source > 0) & (target > 0)
        usual_ratio = float(np.median(target[whole] / source[whole])) if whole.any() else 1.0
        by_character = all(
            len(text.decode("utf-8", "replace")) == 1 for text in tokenizer.spellings() if text
        )
        max_length = config.max_length or (MAX_CHARACTERS if by_character else MAX_SUBWORDS)
        return cls(max_length, config.max_ratio, usual_ratio, config.captions)

    def judge(self, source: Integers, target: Integers) -> Integers:
        """A verdict for each pair of lengths."""
        source = target if self.captions else source
        balance = self.usual_ratio**0.5
        shorter, longer = np.sort([source * balance, target / balance], axis=0)
        return np.select(
            [
                shorter == 0,
                np.maximum(source, target) > self.max_length,
                (longer - _RATIO_SLACK) / self.max_ratio > shorter,
            ],
            [Verdict.EMPTY, Verdict.TOO_LONG, Verdict.MISMATCHED],
            Verdict.KEPT,
        )

    def explain(self, verdict: Verdict) -> str:
        return {
            Verdict.EMPTY: "with an empty side",
            Verdict.TOO_LONG: f"of over {self.max_length} tokens (--max-length)",
            Verdict.MISMATCHED: f"of mismatched lengths (--max-ratio {self.max_ratio:g})",
        }[verdict]
