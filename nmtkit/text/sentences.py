"""Where a line can be cut: between sentences, or at need within one."""

import re
from collections.abc import Iterator, Sequence

import sentencex

Range = tuple[int, int]

_POSSIBLE_END = re.compile(r"[.!?\u0589-\U0010ffff]")
_WORD = re.compile(r"\w")
_WITHIN_NAME = re.compile(r"[!-~][^\s\u3000-\u9fff]")  # As in "Console.WriteLine".
# sentencex never splits within quotation marks, but models drop sentences from a long speech.
_LONG_QUOTATION = 300
_WITHOUT_QUOTES = str.maketrans(dict.fromkeys('"“”„«»()', " "))
_OPENING_QUOTE = re.compile(r"\s\S")
_LINE = re.compile(r"[^\n]+")
# Best first: between clauses, after a comma, between words.
_CUTS = [
    re.compile(pattern)
    for pattern in (r"[.!?;:][\"'”’)]*\s|[。；：！？]|\s[-–—]\s", r",\s|[，、]", r"\s")
]


def may_hold_sentences(line: str) -> bool:
    """Whether anything that could end a sentence is followed by more text."""
    end = _POSSIBLE_END.search(line)
    return bool(end and _WORD.search(line, end.end()))


def sentence_ranges(text: str, languages: Sequence[str]) -> Iterator[Range]:
    """The sentences of `text`, with the white space around them. A newline always ends one.

    If the text may be in several languages, it is cut only where the rules of all agree.
    """
    for line in _LINE.finditer(text):
        for start, end in _split(text, line[0], line.start(), languages):
            if end - start <= _LONG_QUOTATION:
                yield start, end
            else:
                yield from _split(
                    text, text[start:end].translate(_WITHOUT_QUOTES), start, languages
                )


def _split(text: str, part: str, offset: int, languages: Sequence[str]) -> Iterator[Range]:
    """`part` stands for the text from `offset` on, at the same length."""
    start = offset
    ends = [set(_ends(part, each)) for each in languages] if may_hold_sentences(part) else [set()]
    for read in sorted(set.intersection(*ends)):
        # An opening quotation mark that was blanked out belongs to the next sentence.
        end = offset + read - (_OPENING_QUOTE.match(text, offset + read - 2) is not None)
        if not _WITHIN_NAME.match(text, end - 1):
            yield start, end
            start = end
    yield start, offset + len(part)


def _ends(text: str, language: str) -> Iterator[int]:
    read = 0
    for sentence in sentencex.segment(language, text)[:-1]:
        read = text.index(sentence, read) + len(sentence)
        yield read


def best_cut(text: str, start: int, end: int) -> int:
    """The most natural place near the middle at which to cut text[start:end] in two."""
    middle, reach = (start + end) // 2, (end - start) // 3
    for pattern in _CUTS:
        if cuts := [cut.end() for cut in pattern.finditer(text, middle - reach, middle + reach)]:
            return min(cuts, key=lambda cut: abs(cut - middle))
    return middle


def trimmed(text: str, start: int, end: int) -> Range:
    part = text[start:end].lstrip()
    return end - len(part), end - len(part) + len(part.rstrip())
