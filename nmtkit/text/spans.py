"""The parts of a line that must reach the output byte for byte."""

import re
from collections.abc import Iterator
from enum import Enum
from functools import cache
from typing import NamedTuple

import regex


class Kind(Enum):
    WORD = "word"  # Takes part in the sentence, so the model sees a stand-in for it.
    MARK = "mark"  # Hidden from the model, and put back beside the words that it stood by.
    BREAK = "break"  # Ends a sentence.
    TERM = "term"  # Of a glossary.


class Span(NamedTuple):
    start: int
    end: int
    kind: Kind
    target: str = ""  # What is written in its place, such as a term's translation.
    stand_in: str = ""  # What suits it best, if anything does.


# Scripts that put no spaces between words.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"

SPACE_ENTITY = "&nbsp;"

_NO_WORD = 80  # No word is this long; a key or a hash may be.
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
# After a digit only a bare %s or %d, which spares "20%off".
_PRINTF = (
    r"%%|%[sd]\b|(?<!\d)%(?:\d+\$|\(\w+\))?[-+#0']?(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh?|ll?|[Ljzt])?"
    r"[sdiufFeEgGxXocpr@]|%[A-Z_]{2,}+%|(?<!\d)%\d\b"
)
# "$1" may be a price, which loses little by being kept as it is.
_SHELL = r"\$(?:[A-Za-z_]\w*+|\([^()]{1,200}+\)|[@#*]|(?<!\d\$)\?|\d\b(?![.,]\d|.[mbtr]+illion))"
_ENTITY = r"&(?:[A-Za-z]{2,10}|#\d{1,7}|#x\p{AHex}{1,6});"
_QUOTE_ENTITY = r"&(?:quot|apos|[lr][sda]quo|[sb][bd]quo|#0?3[49]|#x2[27]|#82(?:1[678]|2[012]));"
# A stand-in would join the word, and keep it from being translated. Escaped tags need just that.
_ATTACHED_ENTITY = rf"(?!&(?:amp|lt|gt);)(?:(?<=\p{{L}}){_ENTITY}|{_ENTITY}(?=\p{{L}}))"
_KEY = rf"(?<![!-~])(?=[!-~]{{{_NO_WORD}}})[^\s<>]{{{_NO_WORD},}}+"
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
_SIGN_OF_SPAN = re.compile(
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
    """Far quicker than `find_spans`, and false for most lines."""
    if _SIGN_OF_SPAN.search(line):
        return True
    return len(line) >= _NO_WORD and max(map(len, line.split(" "))) >= _NO_WORD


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
    """The line at its own length, with each span covered by the filler for its kind."""
    if not spans:
        return line
    fillers = {Kind.WORD: word, Kind.TERM: word, Kind.MARK: mark, Kind.BREAK: stop}
    parts: list[str] = []
    done = 0
    for start, end, kind, *_ in spans:
        parts += line[done:start], fillers[kind] * (end - start)
        done = end
    return "".join(parts) + line[done:]
