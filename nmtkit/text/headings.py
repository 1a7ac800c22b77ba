"""Which columns of a table hold which language, going by their headings."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from nmtkit.errors import NmtkitError
from nmtkit.text.languages import base_language
from nmtkit.text.tables import Table

_LONGEST_HEADING = 60
# The names of languages are known in these, and in the table's own languages.
_LOCALES = ("en", "fr", "de", "es")
_ROLES = (("source", "src", "original", "term"), ("target", "tgt", "trg", "translation"))
_GENERIC_WORDS = ("text", "sentence", "segment", "word", "phrase", "language")
_ENDS = " _-.:/#*([])"
_CODE = re.compile(r"[a-z]{2,3}(?:[-_][a-z]{4})?(?:[-_](?:[a-z]{2}|\d{3}))?")

Columns = tuple[int, int]  # The source's and the target's, from 0.


class Headings(NamedTuple):
    """Reads headings such as `de`, `pt-BR`, `German`, `Deutsch`, `English (US)` and `text_en`."""

    languages: tuple[str | None, str | None]  # Source and target, if known.
    # Where the sides are without a header, which also says what `source` and `target` mean.
    usual: Columns | None = (0, 1)

    def columns(self, cells: list[str]) -> Columns | None:
        """Where the source and the target are, if these cells are a header that has both."""
        found = self._candidates(cells)
        return (found[0][0], found[1][0]) if all(found) and found[0][0] != found[1][0] else None

    def read(
        self, path: Path, blocks: Iterable[list[str]], **options: Any
    ) -> tuple[Table, Columns | None]:
        """A table of pairs, such as a corpus or a glossary, and where its two sides are."""
        table = Table(path, blocks, self.columns, **options)
        source, target = (code or "the other language" for code in self.languages)
        if table.header:
            cells = table.header.cells
            for side, found in enumerate(self._candidates(cells)):
                if found[1:]:
                    role, flag = (("source", "-s"), ("target", "-t"))[side]
                    raise NmtkitError(
                        f"{table.name}, line {table.header.line}: "
                        f"{' and '.join(repr(cells[column]) for column in found)} could each be "
                        f"the {role}. Head just one column with the code that you give to {flag}."
                    )
            return table, self.columns(cells)
        if self.usual and table.sample and self.names_languages(cells := table.sample[0].cells):
            raise NmtkitError(
                f"{table.name}, line {table.sample[0].line}: the header {', '.join(cells)!r} does "
                f"not name {source} and {target}. Check the file and the languages, or, if this "
                "row is no header, put one above it."
            )
        return table, self.usual

    def heads(self, column: int, cells: list[str]) -> bool:
        """Whether these cells are a header that names the language or the side of this column."""
        if column < len(cells) and self._tag(cells[column]):
            source = self.languages[0]
            is_source = source and cells[1:] and self.columns_in(source, cells) == [column]
            if is_source or self.names_languages(cells):
                return True
        return column in (self.columns(cells) or ())

    def names_languages(self, cells: list[str]) -> bool:
        """Whether the cells name two languages.

        Two-letter codes count only if one is among `languages`, since `it` and `es` are also words.
        """
        named = {base_language(tag): cell for cell in cells if (tag := self._tag(cell))}
        has_ours = not self._bases.isdisjoint(named)
        return sum(has_ours or len(cell) > 2 for cell in named.values()) > 1

    def columns_in(self, language: str, cells: list[str]) -> list[int]:
        """The columns headed by exactly this code or name, or else by any name of the language."""
        if same := [n for n, cell in enumerate(cells) if _folded(cell) == _folded(language)]:
            return same
        if not (wanted := self._tag(language)):
            return []
        tags = {n: tag for n, cell in enumerate(cells) if (tag := self._tag(cell))}
        varieties = [n for n, tag in tags.items() if base_language(tag) == base_language(wanted)]
        return [n for n in varieties if tags[n] == wanted] or varieties

    def _candidates(self, cells: list[str]) -> list[list[int]]:
        """The columns that could be the source, and those that could be the target."""
        named = [self.columns_in(code, cells) if code else [] for code in self.languages]
        if named[0] == named[1]:  # Both sides are in one language.
            named = [[], []]
        found = [named[side] or self._by_role(side, cells, named[1 - side]) for side in (0, 1)]
        if None not in self.languages or not self.names_languages(cells):
            return found
        rest = [
            column
            for column, cell in enumerate(cells)
            if self._tag(cell) and [column] not in found and _folded(cell) not in ("id", "no")
        ]
        if not (any(self.languages) or any(found)):
            return [rest[:1], rest[1:]]
        return [found[side] or ([] if self.languages[side] else rest) for side in (0, 1)]

    def _by_role(self, side: int, cells: list[str], other_side: list[int]) -> list[int]:
        if not self.usual:
            return []
        roles: tuple[str, ...] = _ROLES[self.usual[side]]
        if other_side and sum(map(bool, cells)) == 2:  # As in `German,Translation`, for en-de.
            roles = _ROLES[0] + _ROLES[1]
        # `source` and `source text` come before `source language`, and all before `term`.
        ranked = sorted(
            (roles.index(role), len(cell), column)
            for column, cell in enumerate(cells)
            if column not in other_side and (role := self._role(cell)) in roles
        )
        return [column for *_, column in ranked[:1]]

    def _role(self, cell: str) -> str:
        """The side that a heading names, such as `source` for `Source term`.

        A heading that also names a language counts only if both sides are in that language.
        """
        words = re.split(r"[\W_]+", _folded(cell[:_LONGEST_HEADING]).strip(_ENDS))
        if tag := self._tag(cell):
            return words[0] if self._bases == {base_language(tag)} else ""
        return words[0] if set(words[1:]) <= {*_GENERIC_WORDS, "term"} else ""

    def _tag(self, cell: str) -> str | None:
        """The language that a heading names, in the form `pt_br`."""
        if not cell or len(cell) > _LONGEST_HEADING:
            return None
        words = "|".join([*_ROLES[0], *_ROLES[1], *_GENERIC_WORDS])
        text = re.sub(rf"(?<![a-z])({words})s?(?![a-z])", "", _folded(cell)).strip(_ENDS)
        name, *remarks = re.split(r"\s*[(\[]", text)
        tag = _names(self._bases).get(name)
        if not tag and _CODE.fullmatch(name):
            base = base_language(code := _standard(name))
            # Many words of three letters are some language's code.
            is_known = len(base_language(name)) == 2 and base in _names(self._bases).values()
            tag = code if is_known or base in self._bases else None
        if not (tag and remarks):
            return tag
        if region := _regions().get(remarks[0]):
            return f"{tag}_{region}"
        code = _standard(remarks[0])  # As in `English (US)`, or `English (en-US)`.
        return code if base_language(code) == tag else f"{tag}_{code}"

    @property
    def _bases(self) -> frozenset[str]:
        return frozenset(base_language(_standard(code)) for code in self.languages if code)


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _standard(code: str) -> str:
    from babel.core import get_global

    base, *rest = re.split("[-_]", code.lower())
    return "_".join([get_global("language_aliases").get(base, base).lower(), *rest])


@cache
def _names(languages: frozenset[str]) -> dict[str, str]:
    from babel import Locale, localedata

    locales = [*filter(localedata.exists, sorted(filter(str.isalpha, languages))), *_LOCALES]
    return {
        _folded(name): _standard(code)
        for locale in reversed(locales)
        for code, name in Locale(locale).languages.items()
    }


@cache
def _regions() -> dict[str, str]:
    from babel import Locale

    english = Locale("en")
    return {
        _folded(name): code.lower()
        for code, name in {**english.territories, **english.scripts}.items()
    }
