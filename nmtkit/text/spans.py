"""The parts of a line that must reach the output byte for byte."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from functools import cache, partial
from itertools import count
from typing import NamedTuple

import regex

from nmtkit.text.languages import UNSPACED
from nmtkit.text.sentences import Range

_PRINTF_FLAG, _PRINTF_TYPE = "[-+#0']?", "[sdiufFeEgGxXocpr@]"
_UNNUMBERED_PRINTF = re.compile(
    rf"%(?![A-Z_]{{2,}}%)({_PRINTF_FLAG}[\d*.]*[hlLjzt]{{0,2}}{_PRINTF_TYPE})"
)
_UNNUMBERED_BRACES = re.compile(r"\{([!:][^{}]*)?\}")
# Within a tag or an address, where %2f is something else.
_PLAIN_PRINTF = re.compile(r"%([sd])\b")
_MOST_ARGUMENTS = 100  # A line with more is no format string.

# A mnemonic's sign comes before a word or within a capitalized one, unlike in R&D and snake_case.
_INLINE_MNEMONIC = regex.compile(
    r"(?<![\w&])(?P<head>\p{Lu}\p{Ll}*)?(?P<sign>&amp;|&(?!\w+;)|_)"
    r"(?P<tail>(?(head)\p{Ll}|\p{L})\p{Ll}*+)(?![\w(])"
)
# As Chinese, Japanese and Korean menus have it.
_APPENDED_MNEMONIC = regex.compile(r"\((?P<sign>&amp;|[&_])(?P<tail>[A-Z])\)")
_LONGEST_LABEL = 80
_MOST_WORDS = 4
_ENDING = regex.compile(r"(?r)[\s.…:：]*\Z")

_TAG_NAME = re.compile(r"<(/?)([^\s/>]+)")
ESCAPED_QUOTES = ('\\"', "\\'")
_BLANK = re.compile(" *")
_MOST_WIDENING = 4000  # Characters of tags beside a sentence that may move into it.


class Kind(Enum):
    WORD = "word"  # Takes part in the sentence, so the model sees a placeholder for it.
    MARK = "mark"  # Hidden from the model, and put back beside the words that it stood by.
    BREAK = "break"  # Ends a sentence.
    TERM = "term"  # Of a glossary.


class Span(NamedTuple):
    start: int
    end: int
    kind: Kind
    target: str = ""  # What is written in its place, such as a term's translation.
    stand_in: str = ""  # The placeholder that suits it best, if any.

    def text(self, line: str) -> str:
        return line[self.start : self.end]


SPACE_ENTITY = "&nbsp;"

_SHORTEST_KEY = 80  # No word is this long; a key or a hash may be.
_BLOCK_TAGS = "br|p|div|li|[ou]l|d[dlt]|t[dhr]|table|h[1-6r]|title|option|blockquote|section"
_VALUE = r"""\s*+=\s*+(?:"[^"]{0,5000}+"|'[^']{0,5000}+'|[^\s<>"']++)"""
# Only these may lack a value, unless another has a quoted one: `x<y and the result is>z` is prose.
_BOOLEAN = (
    r"(?i:async|auto(?:focus|play)|checked|controls|default|defer|disabled|download|hidden|inert|"
    r"itemscope|loop|multiple|muted|no(?:validate|wrap)|open|readonly|required|reversed|selected|"
    r"allowfullscreen|contenteditable|\w*+[:@-][\w:.@-]++)(?![\w:.@-])"
)
_ATTRIBUTES = (
    rf"""(?:(?=[^<>]{{0,200}}=\s?["'])(?:\s++[\w:.@-]++(?:{_VALUE})?){{0,100}}+"""
    rf"|(?:\s++(?:[\w:.@-]++{_VALUE}|{_BOOLEAN})){{0,100}}+)\s*+/?"
)
_URL_CHARACTER = rf"""[^\s<>"“”«»()\[\]\u3000-\u303f\uff00-\uff0f{UNSPACED}]"""
_URL = (
    r"\b(?i:[a-z][a-z+]{1,15}://|www\.|mailto:)"
    rf"(?:{_URL_CHARACTER}|(?<=/\p{{L}}{{0,40}})\p{{L}}|[(\[]{_URL_CHARACTER}*+[)\]])+"
    r"(?<![.,;:!?'’])"
)
_EMAIL = r"(?<![\w.+%-])[\w.+%-]++@[\w-]++(?:\.[\w-]++)++"
# Python, Mustache and ICU, nested up to four deep.
_BRACES = "[$%#]?" + r"\{(?:[^{}]{1,200}+|" * 4 + "(?!)" + r"){0,20}+\}" * 4
# After a digit only a bare %s or %d counts, so that "20%off" stays text.
_PRINTF = (
    rf"%%|%[sd]\b|(?<!\d)%(?:\d+\$|\(\w+\))?{_PRINTF_FLAG}(?:\d+|\*)?(?:\.(?:\d+|\*))?"
    rf"(?:hh?|ll?|[Ljzt])?{_PRINTF_TYPE}|%[A-Z_]{{2,}}+%|(?<!\d)%\d\b"
)
# "$1" may be a price, which loses little by being kept as it is.
_SHELL = r"\$(?:[A-Za-z_]\w*+|\([^()]{1,200}+\)|[@#*]|(?<!\d\$)\?|\d\b(?![.,]\d|.[mbtr]+illion))"
_ENTITY = r"&(?:[A-Za-z]{2,10}|#\d{1,7}|#x\p{AHex}{1,6});"
_QUOTE_ENTITY = r"&(?:quot|apos|[lr][sda]quo|[sb][bd]quo|#0?3[49]|#x2[27]|#82(?:1[678]|2[012]));"
# Next to a letter, a placeholder would join the word and keep it from being translated. That is
# wanted only for escaped tags such as &lt;b&gt;.
_ATTACHED_ENTITY = rf"(?!&(?:amp|lt|gt);)(?:(?<=\p{{L}}){_ENTITY}|{_ENTITY}(?=\p{{L}}))"
_KEY = rf"(?<![!-~])(?=[!-~]{{{_SHORTEST_KEY}}})[^\s<>]{{{_SHORTEST_KEY},}}+"
_BLOCK_TAG = rf"(?i:</?(?:{_BLOCK_TAGS}){_ATTRIBUTES}>)|<!--[^<>]*+>"
# A spelled-out line break, as in a string from a program, but not within a Windows path.
_ESCAPED_BREAK = r"\\[nt](?![a-z])(?<!(?:\\[^nt]|:\\)\S{0,60})"
_TAG = rf"</?(?:(?!www\.)\p{{L}}[\w:.-]*+|\d{{1,3}}+){_ATTRIBUTES}>"
_ESCAPED_SIGN = r"""(?!(?<=\p{L})\\'\p{L})\\["'*_#\[\]()!.?+|<>~-]"""
_FILE_TYPES = (
    "txt|md|rst|pdf|docx?|xlsx?|pptx?|[ct]sv|json[lc]?|ya?ml|toml|ini|cfg|conf|log|xml|html?|s?css|"
    "[jt]sx?|py|rb|rs|go|java|cpp|php|sh|bat|exe|dll|zip|gz|tar|png|jpe?g|gif|svg|mp[34]"
)
_PATH_PART = r"[\w@+~*-]*+(?:\.++[\w*-]++)*+"
_NAME_START = r"(?<![\w./\\~-])"
_CODE = [
    r"(?<![\w`])(?P<ticks>`{1,3}+)[^`\t\n]{1,500}+(?P=ticks)",
    rf"(?i:<(?P<element>code|kbd|samp|tt|var|pre){_ATTRIBUTES}>.{{0,2000}}?</(?P=element)>)",
    rf"{_NAME_START}(?<![)>%°]|\d )(?:~|\.\.?)?(?:/(?=[\w.]){_PATH_PART}(?<!/)){{1,50}}+/?",
    rf"{_NAME_START}(?:[A-Za-z]:|\\|\.\.?)(?:\\(?=[\w.]){_PATH_PART}){{1,50}}+",
    rf"{_NAME_START}(?:[\w.-]++/){{0,50}}+[\w-]++(?:\.[\w-]++)++(?<=\.(?:{_FILE_TYPES}))",
    r"(?<![^\s\"'(\[|>“„])(?:--[A-Za-z][\w-]*+(?:=[\w/*-]++(?:\.\w++)*+)?|-[A-Za-z](?![\w'’-]))",
    # Names such as snake_case, __init__ and os.getcwd(), but not _emphasis_.
    r"(?<![\w.])(?:[A-Za-z_]\w*+\.){0,9}(?:(?=\w*?[^\W_]_++[^\W_])\w++|__\w++|\w++(?=\(\)))"
    r"(?:\.[a-z_]\w*+)*+(?:\(\))?",
    r"(?<!\w)_[a-z]\w*+(?<!_)(?![^_]{0,200}_(?!\w))",
]
# In a program's string, a placeholder's quotation marks are best kept with it.
_QUOTED = rf"""(?P<quote>\\["'])(?:{_PRINTF}|\{{\w*+\}})(?P=quote)"""
_EMOJI = r"\p{Regional_Indicator}{1,2}|(?=\p{Emoji_Presentation}|\p{Emoji}[\uFE0F\u20E3])\X"
# Of two that begin at one place, the first wins.
_PATTERNS = [
    (Kind.BREAK, [r"[\t\n]", _BLOCK_TAG, _ESCAPED_BREAK]),
    (Kind.WORD, [f"<(?:{_URL}|{_EMAIL})>", _URL, _EMAIL, _QUOTED, *_CODE]),
    (Kind.MARK, [_TAG, _EMOJI, SPACE_ENTITY, _QUOTE_ENTITY, _ATTACHED_ENTITY, _ESCAPED_SIGN]),
    (Kind.WORD, [_BRACES, _PRINTF, _SHELL, _ENTITY, _KEY]),
]
_SPAN = "|".join(f"(?P<{kind.value}>{'|'.join(each)})" for kind, each in _PATTERNS)
_SPAN_PREFILTER = re.compile(
    r"[\t\n\\<{%$&@`_/\u20e3\u231a-\U0010ffff]|-(?<!\w-)[\w-]|\.[a-z]|\(\)|[wW]\."
)

_SEPARATOR = (
    r"""\s\p{Pi}\p{Pf}\p{Pd}\p{Extended_Pictographic}\u3000-\u303f\uff01-\uff0f"'„‚()\[\],;!?¿¡"""
)
_INNER = rf"(?:[^{_SEPARATOR}{UNSPACED}]|[©®™])"
_SPACED_WORD = rf"{_INNER}+(?<![.:])|[.:]+"
_WORDS = {False: rf"{_SPACED_WORD}|[{UNSPACED}]+|\X", True: rf"{_SPACED_WORD}|\X"}
_ALPHANUMERIC = re.compile(r"[^\W_]")
# Compiling these takes a tenth of a second, which plain text need not pay.
_compiled = cache(regex.compile)


def may_hold_span(line: str) -> bool:
    """A quick test that rules out most lines, before the slower `find_spans`."""
    if _SPAN_PREFILTER.search(line):
        return True
    return len(line) >= _SHORTEST_KEY and max(map(len, line.split(" "))) >= _SHORTEST_KEY


def find_spans(line: str) -> list[Span]:
    """Markup, code, placeholders, addresses and emoji, in order."""
    if not may_hold_span(line):
        return []
    matches = _compiled(_SPAN).finditer(line)
    return [Span(match.start(), match.end(), Kind(match.lastgroup)) for match in matches]


def find_unreadable(
    text: str, start: int, end: int, lacking: set[str], unspaced: bool
) -> Iterator[Span]:
    """The words and signs of text[start:end] that hold a `lacking` character."""
    for word in _compiled(_WORDS[unspaced]).finditer(text, start, end):
        if not lacking.isdisjoint(word[0]):
            kind = Kind.WORD if _ALPHANUMERIC.search(word[0]) else Kind.MARK
            yield Span(word.start(), word.end(), kind)


def mask(line: str, spans: list[Span], word: str, mark: str = " ", stop: str = "\n") -> str:
    """The line with each character of a span replaced by the filler for the span's kind."""
    if not spans:
        return line
    fillers = {Kind.WORD: word, Kind.TERM: word, Kind.MARK: mark, Kind.BREAK: stop}
    return rewrite(line, spans, lambda span: fillers[span.kind] * (span.end - span.start))


def rewrite(
    line: str,
    spans: Iterable[Span],
    within: Callable[[Span], str],
    between: Callable[[str], str] = str,
    start: int = 0,
    end: int | None = None,
) -> str:
    """line[start:end], with one function applied to each span and another to the rest."""
    parts: list[str] = []
    for span in spans:
        parts += between(line[start : span.start]), within(span)
        start = span.end
    return "".join(parts) + between(line[start:end])


def numbered(line: str, spans: Sequence[Span]) -> tuple[list[Span], Callable[[str], str] | None]:
    """Number format arguments, as `%s` to `%1$s`, so that a translation may reorder them.

    Returns the spans with the numbered forms as targets, and a function that removes the numbers
    from a translation that kept the order. The function is None if nothing was numbered.
    """
    printf, braces = count(1), count()
    plain: dict[str, str] = {}

    def number(found: re.Match[str]) -> str:
        if found[0][0] == "{":
            new = f"{{{next(braces)}{found[1] or ''}}}"
        else:  # A width that is an argument comes before the value.
            rest = re.sub(r"\*", lambda _: f"*{next(printf)}$", found[1])
            new = f"%{next(printf)}${rest}"
        plain[new] = found[0]
        return new

    result = []
    for span in spans:
        seen = span.text(line)
        whole = _UNNUMBERED_PRINTF.fullmatch(seen) or _UNNUMBERED_BRACES.fullmatch(seen)
        new = number(whole) if whole else _PLAIN_PRINTF.sub(number, seen)
        result.append(span._replace(target=new) if new != seen and span.kind != Kind.TERM else span)
    if not 2 <= len(plain) <= _MOST_ARGUMENTS or any(new in line for new in plain):
        return list(spans), None
    return result, partial(_without_needless_numbers, plain)


def _without_needless_numbers(plain: dict[str, str], line: str) -> str:
    for sign in "%{":
        if own := [new for new in plain if new[0] == sign]:
            pattern = re.compile("|".join(map(re.escape, own)))
            if pattern.findall(line) == own:
                line = pattern.sub(lambda found: plain[found[0]], line)
    return line


class Mnemonic(NamedTuple):
    """The keyboard shortcut in a menu label, such as the F of `&File`."""

    sign: str
    key: str
    offset: int  # In the label without it.


def without_mnemonic(label: str) -> tuple[str, Mnemonic | None]:
    if len(label) > _LONGEST_LABEL or ("&" not in label and "_" not in label):
        return label, None
    if found := _APPENDED_MNEMONIC.search(label):
        start, end = found.span()
        return label[:start] + label[end:], Mnemonic(
            found["sign"], found["tail"], max(start - 1, 0)
        )
    if len(marked := list(_INLINE_MNEMONIC.finditer(label))) != 1:
        return label, None
    [found] = marked
    (start, end), sign, tail = found.span("sign"), found["sign"], found["tail"]
    within = (s for s in find_spans(label) if s.start < end and start < s.end)
    if any(span.start < found.start() or span.end > found.end() for span in within):
        return label, None
    # In a sentence, `_name` is more likely code, and `fish&chips` two words.
    is_sentence = len(label.split()) > _MOST_WORDS or bool(regex.search(r"\w\.\s*\Z", label))
    if is_sentence and (found["head"] or (sign == "_" and tail.islower())):
        return label, None
    if sign == "_" and regex.search(r"_(?!\w)", label):  # Two of them are emphasis.
        return label, None
    if len(found["head"] or "") + len(tail) < 2:
        return label, None
    return label[:start] + label[end:], Mnemonic(sign, tail[0], start)


def mnemonic_place(mnemonic: Mnemonic, label: str) -> tuple[int, str]:
    """Where to insert what in a translated label. The key stays the same if the label has it."""
    key = regex.escape(mnemonic.key)
    for pattern in rf"\b{key}", key, r"[A-Za-z]" if mnemonic.key.isascii() else r"\p{LC}":
        if found := regex.search(pattern, label, regex.IGNORECASE):
            return found.start(), mnemonic.sign
    if found := regex.search(r"\p{LC}", label):
        return found.start(), mnemonic.sign
    return _ENDING.search(label).start(), f"({mnemonic.sign}{mnemonic.key.upper()})"


class MarkedLine:
    """A line with its spans, and the pairs of tags among them."""

    def __init__(self, original: str, text: str, spans: list[Span]) -> None:
        """`text` is the `original` as the model is to read it: recased, but at the same length."""
        self.original, self.text, self.spans = original, text, spans
        self.masked = mask(text, spans, "_")  # Only what is to be translated has letters.
        self.partners = _pair_tags(text, spans)

    def within(self, start: int, end: int) -> list[Span]:
        return self.spans[bisect_left(self.spans, (start,)) : bisect_left(self.spans, (end,))]

    def written(self, span: Span) -> str:
        return span.target or span.text(self.original)

    def with_targets(self, start: int, end: int) -> str:
        """Text that needs no model: as it is, with glossary terms and the like replaced."""
        return rewrite(self.original, self.within(start, end), self.written, str, start, end)

    def widen(self, start: int, end: int) -> Range:
        """Take in adjacent tags whose partners lie inside, since they may have to move."""
        wide_start, wide_end = start, end
        for span in self.within(start, end):
            if (partner := self.partners.get(span)) and self._is_blank(partner.start, wide_start):
                wide_start = partner.start
        for span in reversed(self.within(start, end)):
            if (partner := self.partners.get(span)) and self._is_blank(wide_end, partner.end):
                wide_end = partner.end
        return wide_start, wide_end

    def _is_blank(self, start: int, end: int) -> bool:
        return 0 < end - start <= _MOST_WIDENING and bool(_BLANK.fullmatch(self.masked, start, end))


def _pair_tags(line: str, spans: list[Span]) -> dict[Span, Span]:
    """Each opening tag's closing tag and the reverse, for those that nest properly.

    Escaped quotation marks pair up likewise.
    """
    partners: dict[Span, Span] = {}
    unclosed: list[tuple[str, Span]] = []
    depths: dict[str, list[int]] = {}
    for span in (span for span in spans if span.kind is Kind.MARK):
        if (name := span.text(line)) in ESCAPED_QUOTES:
            closing = bool(depths.get(name))
        elif (tag := _TAG_NAME.match(name)) and name[-2] != "/":
            closing, name = bool(tag[1]), tag[2].lower()
        else:
            continue
        if not closing:
            depths.setdefault(name, []).append(len(unclosed))
            unclosed.append((name, span))
        elif depths.get(name):
            depth = depths[name][-1]
            partners[span], partners[unclosed[depth][1]] = unclosed[depth][1], span
            while len(unclosed) > depth:
                depths[unclosed.pop()[0]].pop()
    return partners
