"""Whether a run may also train on reversed pairs, which no tag marks."""

from collections import Counter

import numpy as np
import regex

from nmtkit.data.manifest import Corpus, DataFolder
from nmtkit.text.languages import base_language
from nmtkit.text.spans import UNSPACED
from nmtkit.text.tokenizer import Tokenizers

SAMPLED_PAIRS = 1000
# The share of running words that both sides have: under 0.1 between English and French or German,
# and about 0.75 between two translations of one text.
ONE_LANGUAGE_OVERLAP = 1 / 3
_WORD = regex.compile(rf"[{UNSPACED}]|[\p{{L}}\p{{M}}]+")


def can_reverse(data: DataFolder) -> bool:
    """The model must read and write both languages in one vocabulary, and have no tags."""
    return data.tokenizers.shared and len(data.pairs) == 1 and not data.captions


def is_one_language(data: DataFolder) -> bool:
    """Then a reversed pair looks like any other, and would teach a corrector to make errors.

    The text is asked as well as the codes, which may be such as `src` and `tgt`.
    """
    return any(
        len(set(map(base_language, corpus.languages))) == 1
        or _overlap(corpus, data.tokenizers) > ONE_LANGUAGE_OVERLAP
        for corpus in data.corpora
    )


def _overlap(corpus: Corpus, tokenizers: Tokenizers) -> float:
    train = corpus.splits["train"]
    chosen = np.linspace(0, len(train) - 1, min(len(train), SAMPLED_PAIRS), dtype=int).tolist()
    source, target = (
        Counter(_WORD.findall(" ".join(tokenizer.decode(stream[n].tolist() for n in chosen))))
        for tokenizer, stream in zip(tokenizers, (train.source, train.target), strict=True)
    )
    return (source & target).total() / max(1, min(source.total(), target.total()))
