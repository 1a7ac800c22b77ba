"""Which characters a model can read, and removing invisible characters and escapes from a line."""

import html
import re
import unicodedata
from collections.abc import Container
from functools import cached_property, partial

import regex

from nmtkit.text.lines import composed
from nmtkit.text.spans import Span, find_spans, rewrite
from nmtkit.text.tokenizer import Tokenizer

# A tokenizer may normalize a ligature or a wide letter, but normalizing these changes the meaning.
_MEANINGFUL_FORMS = ("<super>", "<sub>", "<fraction>", "<circle>", "<square>", "<font>")
_JOINERS = "\u200c\u200d"
# Letters that have no Unicode decomposition.
_PLAIN_LETTERS = str.maketrans(
    {"œ": "oe", "Œ": "Oe", "æ": "ae", "Æ": "Ae", "ß": "ss"}
    | dict(zip("øØłŁđĐı", "oOlLdDi", strict=True))
)
# Read as their ASCII forms by a model that lacks them.
_PLAIN_FORMS = {
    **dict.fromkeys("‘’‚ʼ", "'"),
    **dict.fromkeys("‐‑–—", "-"),
    **dict.fromkeys(_JOINERS, ""),
    "…": "...",
}

_ESCAPE_PREFILTER = re.compile(r"[&\\´`]")
# \' and ` count only before English endings, since they may be a LaTeX accent or the end of code.
_MISTYPED_APOSTROPHE = regex.compile(
    r"(?<=\p{L})(?:´(?=\p{L})|(?:\\'|`(?<!\B`[^`]{0,200}`))(?=(?i:[stmd]|re|ve|ll)\b))"
)
_OPENING_QUOTE = regex.compile(r"\B(?:['‘]|&(?:apos|lsquo|#0?39|#x27|#8216);)")

# Persian and Indic scripts need joiners in spelling, and Mongolian and Han variation selectors.
_SPELLED_WITH = r"[\u0600-\u0dff\u1000-\u109f\u1780-\u18af]"
_INVISIBLE = regex.compile(
    rf"(?V1)(?<!\p{{Extended_Pictographic}}|[#*0-9](?=\ufe0f\u20e3))(?<!\p{{Han}})[\ufe00-\ufe0f]"
    rf"|(?<!{_SPELLED_WITH}|\p{{Extended_Pictographic}}[\ufe0f\p{{Emoji_Modifier}}]?)[\u200c\u200d]"
    r"|[\p{Default_Ignorable_Code_Point}--[\u200c\u200d\ufe00-\ufe0f\u180b-\u180f\U000e0020-\U000e01ef]]"
)
# A mark that a program left at the end of an address is no part of it.
_TRAILING = "\u200b\u200e\u200f\u2060\ufeff\u202c\u2069"
SIGN_OF_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")


class Alphabet:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        pieces = "".join(piece for piece in tokenizer.input_pieces() if not _is_special(piece))
        self._in_pieces = set(pieces)
        # Moses's tokenizer escapes these two. A model of such text has words for them.
        self.entities = {
            f"&{name};"
            for name, character in {"apos": "'", "quot": '"'}.items()
            if name in pieces and character not in pieces
        }
        self._plain_forms = {
            ord(character): plain
            for character, plain in _PLAIN_FORMS.items()
            if not self._can_read(character) and all(map(self._can_read, plain))
        }
        self._known = set(map(chr, self._plain_forms))

    def unreadable(self, text: str) -> set[str]:
        """The characters that the model has never seen, or that its tokenizer turns into others."""
        if self._known.issuperset(text):
            return set()
        unreadable = {each for each in set(text) - self._known if not self._can_read(each)}
        self._known.update(set(text) - unreadable)
        return unreadable

    def reads_as_it_is(self, text: str) -> bool:
        return not self.unreadable(text) and self.simplify(text) == text

    def simplify(self, text: str) -> str:
        """Put plain forms in place of typographic ones that the model lacks."""
        return text if text.isascii() else text.translate(self._plain_forms)

    def _can_read(self, character: str) -> bool:
        if character.isspace() or character in self._in_pieces:
            return True
        if unicodedata.decomposition(character).startswith(_MEANINGFUL_FORMS):
            return False
        [ids] = self._tokenizer.encode([character])
        if character in _JOINERS:  # Its training text lost them in the same way, if at all.
            return self._tokenizer.unknown_id not in ids
        [read] = self._tokenizer.decode([ids])
        if read == character:  # OPUS-MT's vocabulary has characters that its tokenizer lacks.
            return character in self._single_characters
        return bool(read.strip()) and self._in_pieces >= set(read.strip())

    @cached_property
    def _single_characters(self) -> set[str]:
        return {piece for piece in self._tokenizer.pieces() if len(piece) == 1}


def without_accents(text: str) -> str:
    decomposed = unicodedata.normalize("NFD", text.translate(_PLAIN_LETTERS))
    return "".join(each for each in decomposed if not unicodedata.combining(each))


def _is_special(piece: str) -> bool:
    return piece.startswith("<") and piece.endswith(">")


def cleaned(line: str, kept: Container[str]) -> str:
    """The line without invisible characters, and with HTML entities inside words decoded.

    Markup and addresses are left alone, since a changed link would lead elsewhere. So are the
    entities in `kept`.
    """
    if _ESCAPE_PREFILTER.search(line):
        line = _with_plain_words(line, kept)
    if line.isascii() or _visible(line) == line:
        return line
    return rewrite(line, find_spans(line), lambda span: span.text(line).rstrip(_TRAILING), _visible)


def with_composed_accents(line: str) -> str:
    return rewrite(line, find_spans(line), lambda span: span.text(line), composed)


def _visible(text: str) -> str:
    return composed(_INVISIBLE.sub("", text))


def _with_plain_words(line: str, kept: Container[str]) -> str:
    """Decode entities and fix apostrophes in words, as in caf&eacute;, don&apos;t or don´t."""
    quotes = bool(_OPENING_QUOTE.search(line))

    def unescaped(span: Span) -> str:
        start, end, seen = span.start, span.end, span.text(line)
        meant = seen if seen in kept else html.unescape(seen)
        in_word = _is_in_word(line[start - 1 : start], meant, line[end : end + 1], quotes)
        return meant if in_word else seen

    return rewrite(line, find_spans(line), unescaped, partial(_MISTYPED_APOSTROPHE.sub, "'"))


def _is_in_word(before: str, character: str, after: str, may_close_quote: bool) -> bool:
    """Whether a decoded entity is part of a word. Its neighbours may be entities too."""
    if character not in ("'", "’", "\N{SOFT HYPHEN}"):
        return len(character) == 1 and character.isalpha()
    within = (before.isalnum() or before == ";") and (after.isalpha() or after == "&")
    return within or (before == "s" and not may_close_quote)
