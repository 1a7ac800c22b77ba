"""Moses n-best lists: `sentence ||| translation ||| features ||| total`, and any further fields."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from nmtkit.errors import NmtkitError, counted
from nmtkit.text.lines import input_name, read_lines

# An empty translation may have one space between its separators, or two.
_SEPARATOR = re.compile(r"(?<= )\|\|\|(?= |$)")
_EXAMPLE = "0 ||| a translation ||| features ||| -1.5"


class Entry(NamedTuple):
    sentence: int  # The source's line, from 0.
    source: str
    fields: list[str]  # With their spaces, so that what is not changed is written as it was read.
    total: float

    @property
    def translation(self) -> str:
        return self.fields[1].strip().replace("&#124;", "|")

    def has_feature(self, name: str) -> bool:
        return f"{name}=" in self.fields[2].split()

    def with_feature(self, name: str, value: float) -> Self:
        return self._with_field(2, f"{self.fields[2].rstrip()} {name}= {value:.4f} ")

    def with_total(self, total: float) -> Self:
        after = " " if len(self.fields) > 4 else ""
        return self._replace(total=total)._with_field(3, f" {total:.4f}{after}")

    def _with_field(self, place: int, text: str) -> Self:
        return self._replace(fields=[*self.fields[:place], text, *self.fields[place + 1 :]])

    def __str__(self) -> str:
        return "|||".join(self.fields)


def read_nbest(path: Path | None, source: Path, encoding: str) -> Iterator[Entry]:
    """Each entry with its source. Every source line must have entries, in order."""
    name, sources = input_name(path), read_lines(source, encoding)
    current, text = -1, None
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            continue
        sentence, fields, total = _parse(line, f"{name}, line {number}")
        if sentence == current + 1:
            current, text = sentence, next(sources, None)
        elif sentence != current:
            raise NmtkitError(
                f"{name}, line {number}: sentence {sentence:,} comes where {current + 1:,} is "
                "due. Each source line needs entries, in order and numbered from 0."
            )
        if text is None:
            raise NmtkitError(
                f"{name}, line {number}: there is no sentence {sentence:,}, counting from 0, in "
                f"the {counted(current, 'line')} of {input_name(source)}. Give its own source."
            )
        yield Entry(sentence, text, fields, total)
    if left := sum(1 for _ in sources):
        raise NmtkitError(
            f"{name} has entries for {counted(current + 1, 'sentence')}, and {input_name(source)} "
            f"has {counted(current + 1 + left, 'line')}. Give the whole list and its own source."
        )


def _parse(line: str, place: str) -> tuple[int, list[str], float]:
    fields = _SEPARATOR.split(line)
    try:
        sentence, total = int(fields[0]), float(fields[3])
        if sentence < 0 or math.isnan(total):
            raise ValueError
    except (IndexError, ValueError):
        raise NmtkitError(
            f"{place}: this is not an n-best entry such as `{_EXAMPLE}`. "
            "For plain translations, leave out --nbest."
        ) from None
    return sentence, fields, total
