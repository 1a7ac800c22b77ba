"""Users' terms: a glossary that translations must follow, and a dictionary for unknown words."""

import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

import regex

from nmtkit.errors import NmtkitError, counted
from nmtkit.text.headings import Headings
from nmtkit.text.languages import UNSPACED
from nmtkit.text.lines import normalize, read_blocks
from nmtkit.text.spans import Kind, Span

Languages = tuple[str | None, str | None]  # Source and target, if known.

logger = logging.getLogger(__name__)

# A word, or a single sign or character of a script without spaces.
WORD_OR_SIGN = regex.compile(rf"[^\W{UNSPACED}]+|(?!\s)\X")

_WITHIN_SIGNS = re.compile(r"\w(?:.*\w)?")


def read_terms(
    path: Path, encoding: str, languages: Languages, space_divides: bool = False
) -> Iterator[tuple[int, str, str]]:
    """Each row's line number, source term and target term. Other columns are notes.

    With `space_divides`, a line of just two words needs no separator.
    """
    blocks = (list(map(_without_comment, block)) for block in read_blocks(path, encoding))

    def is_title(cells: list[str]) -> bool:
        is_entry = space_divides and len(cells) == 1 and len(cells[0].split()) == 2
        return not (is_entry or any(cells[1:]))

    table, columns = Headings(languages).read(path, blocks, is_title=is_title)
    first, second = columns or (0, 1)
    if table.titles:
        logger.info(table.title_notice)
    partial_rows = []
    for row in table:
        cells = list(map(normalize, row.cells))
        if not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if space_divides and len(cells) == 1 and len(words := cells[0].split()) == 2:
            cells = words
        cells += [""] * max(first, second)
        if cells[first] and cells[second]:
            yield row.line, cells[first], cells[second]
        elif table.header and table.header.filled > 2 and len(row.written) > 1:
            partial_rows.append(row.line)  # A multilingual table may have gaps.
        else:
            raise NmtkitError(
                f"{table.name}, line {row.line}: expected a source term, "
                f"{table.dialect.separator_name} and a target term."
            )
    if partial_rows:
        logger.info(
            f"{table.name}: skipping {counted(len(partial_rows), 'row')} without both terms, "
            f"first at line {partial_rows[0]}."
        )


def _without_comment(line: str) -> str:
    """Blank out a comment, whose commas would otherwise be taken for separators."""
    return "" if line.startswith("#") and not re.search(r"\t|[,;]\S", line) else line


class Glossary:
    """Matches whole words, longest first. A lower-case letter also matches a capital."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        self.terms = dict(terms)
        self._by_words: dict[tuple[str, ...], list[tuple[str, str]]] = {}
        for source, target in terms.items():
            words = WORD_OR_SIGN.findall(normalize(source).replace("’", "'"))
            spellings = self._by_words.setdefault(tuple(map(str.lower, words)), [])
            spellings.append(("".join(words), normalize(target)))
            spellings.sort()  # Capitals sort first, so the stricter match is tried first.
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
        if self._longest.keys().isdisjoint(WORD_OR_SIGN.findall(text.lower())):
            return
        matches = list(WORD_OR_SIGN.finditer(text))
        words = [match[0] for match in matches]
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
                kept.append(
                    Span(matches[first].start(), matches[stop - 1].end(), Kind.TERM, target)
                )
        yield from sorted(kept)

    def _translate(self, words: list[str]) -> str | None:
        seen = "".join(words)
        for source, target in self._by_words.get(tuple(map(str.lower, words)), ()):
            if all(one == other or one.islower() for one, other in zip(source, seen, strict=False)):
                return target
        return None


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
