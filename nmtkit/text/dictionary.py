"""Translations of single words, for those that a word-level model does not know."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from nmtkit.text.terms import Languages, read_terms
from nmtkit.text.tokenizer import normalize

_WITHIN_SIGNS = re.compile(r"\w(?:.*\w)?")


class Dictionary:
    def __init__(self, words: Mapping[str, str]) -> None:
        self.words = {normalize(source): normalize(target) for source, target in words.items()}

    @classmethod
    def from_file(
        cls, path: Path, encoding: str = "utf-8", languages: Languages = (None, None)
    ) -> Self:
        """Of several translations of a word, the first counts."""
        terms = list(read_terms(path, encoding, languages, space_divides=True))
        return cls({source: target for _, source, target in reversed(terms)})

    def translate(self, word: str) -> str:
        """The word itself if it is not listed. Signs around it, as in `(dog),`, are kept."""
        return self._find(word) or _WITHIN_SIGNS.sub(lambda m: self._find(m[0]) or m[0], word)

    def _find(self, word: str) -> str | None:
        return self.words.get(word) or self.words.get(word.lower())
