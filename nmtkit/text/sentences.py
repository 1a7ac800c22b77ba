"""Where a line can be cut: between sentences, or at need within one."""

import re
from collections.abc import Iterator, Sequence

import sentencex

from nmtkit.text.languages import ANY_LANGUAGE, LETTER, language_of, locale_of

Range = tuple[int, int]
Edit = tuple[int, int, str]  # Replace text[start:end].

_POSSIBLE_END = re.compile(r"[.!?\u0589-\U0010ffff]")
_WORD_CHARACTER = re.compile(r"\w")
_WITHIN_NAME = re.compile(r"[!-~][^\s\u3000-\u9fff]")  # As in "Console.WriteLine".
# sentencex never splits within quotation marks, but models drop sentences from a long speech.
_LONG_QUOTATION = 300
_WITHOUT_QUOTES = str.maketrans(dict.fromkeys('"“”„«»()', " "))
_OPENING_QUOTE = re.compile(r"\s\S")
_LINE = re.compile(r"[^\n]+")
# Languages that write "19th" as "19.". If a sentence does end there, two are translated together.
_DOTTED_ORDINALS = {
    *("de", "lb", "da", "no", "nb", "nn", "is", "fo", "fi", "et", "lv", "pl", "cs", "sk", "sl"),
    *("hr", "bs", "sr", "hu", "tr", "eu", ANY_LANGUAGE),
}
_ORDINAL = re.compile(r"(?<![\w.,])(?:\d{1,3}|[IVX]{1,5})\.\s*\Z")
# Thai has no full stop. A space ends a sentence, but also a clause or an item of a list.
_THAI_SPACE = re.compile(
    r"(?<=[ก-๎])(?<![ๆฯ]) +(?=[ก-ฮเ-ไ])(?!และ|หรือ|ซึ่ง|ที่|เพราะ|เพื่อ|โดย|ว่า|จึง|ก็|เช่น|ของ|กับ|คือ)"
)
_THAI_ENDINGS = ("ครับ", "ค่ะ", "คะ", "จ้ะ", "ไหม")
_SHORTEST_THAI = 30
_COUNTER = rf"(?:\d{{1,3}}|{LETTER}|[ivx]{{2,5}}|[IVX]{{2,5}})"
_LIST_MARKER = re.compile(
    rf"(?:(?:[-–—+*>]|>+|#{{1,6}}(?! of )|\[[ xX]\]|\({_COUNTER}\)|{_COUNTER}\)|\[\d{{1,3}}\]"
    r"|\d{1,2}(?:\.\d{1,2})+(?:\.|(?<=\.\d\.\d))(?<![,.]\d\d)"
    rf"|(?P<dotted>{_COUNTER})\.)(?:\s+|\Z)|[•·◦‣▪■□●○☐☑☒✓✔✗✘→►▶]\s*)"
)
# Best first: between clauses, after a comma, between words.
_CUTS = [
    re.compile(pattern)
    for pattern in (r"[.!?;:][\"'”’)]*\s|[。；：！？]|\s[-–—]\s", r",\s|[，、]", r"\s")
]


def may_hold_sentences(line: str) -> bool:
    """Whether anything that could end a sentence is followed by more text."""
    end = _POSSIBLE_END.search(line)
    return bool(end and _WORD_CHARACTER.search(line, end.end()))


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
    """Split `part`, which is `text` from `offset` on, perhaps with quotation marks blanked out."""
    start = offset
    ends = [set(_ends(part, each)) for each in languages] if may_hold_sentences(part) else [set()]
    for read in sorted(set.intersection(*ends)):
        # An opening quotation mark that was blanked out belongs to the next sentence.
        end = offset + read - (_OPENING_QUOTE.match(text, offset + read - 2) is not None)
        if not _WITHIN_NAME.match(text, end - 1):
            yield start, end
            start = end
    yield start, offset + len(part)


def _ends(text: str, code: str) -> Iterator[int]:
    read, language = 0, language_of(code)
    for sentence in sentencex.segment(language, text)[:-1]:
        read = text.index(sentence, read) + len(sentence)
        if language not in _DOTTED_ORDINALS or not _ORDINAL.search(text, max(read - 9, 0), read):
            yield read
    read = 0
    for space in _THAI_SPACE.finditer(text):
        is_long = min(space.start() - read, 2 * (len(text) - space.end())) >= _SHORTEST_THAI
        if is_long or text.endswith(_THAI_ENDINGS, 0, space.start()):
            yield (read := space.end())


def after_list_markers(text: str, start: int, end: int, languages: Sequence[str]) -> int:
    """Where a sentence begins, past any bullet, number, check box or heading sign."""
    while marker := _LIST_MARKER.match(text, start, end):
        following = text[marker.end() : min(marker.end() + 12, end)]
        if marker["dotted"] and following and _is_prose(marker["dotted"], following, languages):
            break
        start = marker.end()
    return start


def _is_prose(counter: str, following: str, languages: Sequence[str]) -> bool:
    """Whether a counter with a dot is no list marker, as in "p. 5", "J. Smith" or "3. Oktober"."""
    if not counter.isdecimal():
        return following[0].isdecimal() or (
            len(counter) == 1 and "H" < counter <= "Z" and counter != "I"
        )
    locales = (locale_of(code) for code in languages if language_of(code) in _DOTTED_ORDINALS)
    months = (month for each in locales if each for month in each.months["format"]["wide"].values())
    return following.startswith(tuple(months))


def clause_cut(text: str, shortest: int) -> int | None:
    """The clause boundary nearest the middle that leaves `shortest` characters on either side."""
    for pattern in _CUTS[:2]:
        found = pattern.finditer(text, shortest, len(text) - shortest)
        # A full stop before a small letter ends an abbreviation.
        if cuts := [c.end() for c in found if c[0][0] != "." or not text[c.end()].islower()]:
            return min(cuts, key=lambda cut: abs(2 * cut - len(text)))
    return None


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
