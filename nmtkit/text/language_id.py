"""Which language a text is in, by py3langid's naive Bayes model of byte n-grams."""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from nmtkit.checksums import file_checksum
from nmtkit.errors import NmtkitError
from nmtkit.files import cache_folder, staged
from nmtkit.text.languages import ANY_LANGUAGE, has_letters, language_of

# Where py3langid's code is not the standard one.
_LABELS = {"nb": "no", "fil": "tl", "gn": "gug", "ki": "kik", "kok": "gom", "ff": "fuv"}
_INSEPARABLE = [{"hr", "bs", "sr"}, {"ms", "id"}, {"no", "nn"}]
_LONGEST = 2000  # Characters that are read of a text.
_ARRAYS = "weights", "priors", "labels", "moves", "rows", "features"
_QUOTATION = re.compile(r'["“„«][^"“”„«»]*["“”»]')
_LOADING = threading.Lock()

# In nats. Chosen on translated interface strings in 26 pairs of languages, so that hardly one in
# 5,000 real source lines is taken for the target language, even if the two are close.
_MARGIN = 12.0
_MARGIN_PER_BYTE = 0.2
_CLOSE_FACTOR = 2.2  # If the source is about the next likeliest language.
_WITHOUT_NAMES = 0.3  # The share of the margin that the words without a capital must reach.
_SLIGHT = 0.1
# Enough evidence for the source language: from two words in a row, and from all short words.
_BIGRAM_MARGIN, _SHORT_MARGIN = 9.0, 2.0
_SHORT_WORD = 4


def label_of(code: str) -> str | None:
    """The identifier's name for a language, if it knows it."""
    label = _LABELS.get(language_of(code), language_of(code))
    return label if label in _identifier().nb_classes else None


def log_likelihoods(text: str) -> dict[str, float]:
    """The text's score for each of the identifier's labels, the likeliest first."""
    return dict(_identifier().rank(f" {text[:_LONGEST]} "))


def language_log_odds(word: str, code: str) -> float:
    """The nats by which the word is likelier in that language than in most."""
    scores = log_likelihoods(word)
    return scores[label] - median(scores.values()) if (label := label_of(code)) else 0


def language_in(lines: Sequence[str]) -> str:
    """The language of most of these lines, or ANY_LANGUAGE if it is not clear."""
    size = _LONGEST // max(len(lines), 1)
    scores = log_likelihoods(" ".join(line[:size] for line in lines))
    (label, best), (_, second) = list(scores.items())[:2]
    return label if best > second + _MARGIN else ANY_LANGUAGE


class TargetDetector:
    """Tells text that needs no translation, since it is in the target language already.

    Skipping real source text is the worse mistake. So the answer is no if either language is
    unknown to the identifier, if they are all but the same, or if any words point to the source.
    """

    def __init__(self, sources: Sequence[str], target: str) -> None:
        self._target = label_of(target) or ""
        others = [code for code in sources if language_of(code) != language_of(target)]
        self._any_source = ANY_LANGUAGE in others
        labels = {label_of(code) for code in others if code != ANY_LANGUAGE}
        self._sources = [label for label in labels if label]
        alike = next((each for each in _INSEPARABLE if self._target in each), {self._target})
        self._can_tell = bool(self._target and others) and labels.isdisjoint([None, *alike])
        self._odds = lru_cache(1 << 15)(self._log_odds)

    def __call__(self, text: str) -> bool:
        if not self._can_tell or len(text) > _LONGEST:  # A long text is tested by sentence.
            return False
        words = text.split()
        # Short words are few and everywhere, so cached scores settle most lines.
        if sum([self._odds(word) for word in words if len(word) <= _SHORT_WORD]) > _SHORT_MARGIN:
            return False
        # Names say where people are from, and not what language the text is in.
        common = " ".join(word for word in words if word[0].isalpha() and not word[0].isupper())
        if self._margin(text) <= 1 or not (text.isupper() or self._margin(common) > _WITHOUT_NAMES):
            return False
        pairs = (f"{a} {b}" for a, b in pairwise(words) if a[0].isalpha() and not b.istitle())
        is_mixed = any(self._odds(pair) > _BIGRAM_MARGIN for pair in pairs)
        return not is_mixed and self.is_likelier(_QUOTATION.sub(" ", text))

    def is_likelier(self, text: str) -> bool:
        """Whether the target language is likelier than the source, or the text has no letters."""
        return not has_letters(text) or (self._can_tell and self._margin(text) > _SLIGHT)

    def _log_odds(self, words: str) -> float:
        """The log odds of the likeliest source language against the target."""
        if not (self._sources and words[0].isalpha()):
            return 0
        scores = log_likelihoods(words)
        return max(map(scores.__getitem__, self._sources)) - scores[self._target]

    def _margin(self, text: str) -> float:
        """The target's lead over the source languages, scaled so that 1 is enough to be sure."""
        scores = log_likelihoods(text)
        own = scores.pop(self._target)
        other = max(scores.values() if self._any_source else map(scores.__getitem__, self._sources))
        runners_up = list(scores.values())[:2]
        if runners_up[0] > own + _MARGIN:  # A third language, which is nearer the target.
            return 0
        needed = max(_MARGIN, _MARGIN_PER_BYTE * len(text.encode()))
        return (own - other) / (needed * (_CLOSE_FACTOR if other in runners_up else 1))


def _identifier() -> Any:
    with _LOADING:
        return _load()


@cache
def _load() -> Any:
    """Unpacking the model takes over half a second, so it is kept as arrays that can be mapped."""
    from py3langid.langid import MODEL_DIR, MODEL_FILE, LanguageIdentifier
    from py3langid.modelio import load_model

    packed = MODEL_DIR / MODEL_FILE
    name = Path("language-id", f"{file_checksum(packed):08x}")
    try:
        folder = cache_folder() / name
        arrays = [np.load(folder / f"{each}.npy", mmap_mode="r") for each in _ARRAYS]
    except (OSError, ValueError, EOFError, NmtkitError):
        arrays = list(map(np.asarray, load_model(packed)))
        # There may be no cache, or a read-only one.
        with suppress(OSError, NmtkitError), staged(cache_folder() / name) as partial:
            partial.mkdir()
            for each, values in zip(_ARRAYS, arrays, strict=True):
                np.save(partial / f"{each}.npy", values)
    weights, priors, labels, moves, rows, features = map(np.asarray, arrays)
    return LanguageIdentifier(
        weights, priors, labels.tolist(), moves.data, features.data, tk_row=rows.data
    )
