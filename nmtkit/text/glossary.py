"""Terms that must be translated in a given way."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

import regex

from nmtkit.errors import NmtkitError
from nmtkit.text.spans import UNSPACED, Kind, Span
from nmtkit.text.terms import Languages, read_terms
from nmtkit.text.tokenizer import normalize

# A word, or a single sign or character of a script without spaces.
ATOM = regex.compile(rf"[^\W{UNSPACED}]+|(?!\s)\X")


class Glossary:
    """Matches whole words, longest first. A lower-case letter also matches a capital."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        self.terms = dict(terms)
        self._by_words: dict[tuple[str, ...], list[tuple[str, str]]] = {}
        for source, target in terms.items():
            words = ATOM.findall(normalize(source).replace("’", "'"))
            spellings = self._by_words.setdefault(tuple(map(str.lower, words)), [])
            spellings.append(("".join(words), normalize(target)))
            spellings.sort()  # Capitals sort first, and are the more particular.
        self._longest: dict[str, int] = {}
        for key in filter(None, self._by_words):
            self._longest[key[0]] = max(len(key), self._longest.get(key[0], 0))

    @classmethod
    def from_file(
        cls, path: Path, encoding: str = "utf-8", languages: Languages = (None, None)
    ) -> Self:
        terms: dict[str, str] = {}
        for number, source, target in read_terms(path, encoding, languages):
            if terms.setdefault(source, target) != target:
                raise NmtkitError(
                    f"{path}, line {number}: {source!r} already has the translation "
                    f"{terms[source]!r}. Keep one of the two."
                )
        return cls(terms)

    def find(self, text: str) -> Iterator[Span]:
        text = text.replace("’", "'")
        if self._longest.keys().isdisjoint(ATOM.findall(text.lower())):
            return
        atoms = list(ATOM.finditer(text))
        words = [atom[0] for atom in atoms]
        found = [
            (first, first + length, target)
            for first, word in enumerate(words)
            for length in range(1, min(self._longest.get(word.lower(), 0), len(words) - first) + 1)
            if (target := self._translate(words[first : first + length]))
        ]
        taken, kept = [False] * len(words), []
        for first, stop, target in sorted(found, key=lambda term: term[0] - term[1]):
            if not any(taken[first:stop]):
                taken[first:stop] = [True] * (stop - first)
                kept.append(Span(atoms[first].start(), atoms[stop - 1].end(), Kind.TERM, target))
        yield from sorted(kept)

    def _translate(self, words: list[str]) -> str | None:
        seen = "".join(words)
        for source, target in self._by_words.get(tuple(map(str.lower, words)), ()):
            if all(one == other or one.islower() for one, other in zip(source, seen, strict=False)):
                return target
        return None
