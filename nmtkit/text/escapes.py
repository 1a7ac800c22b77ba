"""Letters and apostrophes that were escaped or mistyped, and would keep a word from the model."""

import html
import re
from collections.abc import Container

import regex

from nmtkit.text.spans import find_spans

_SIGN = re.compile(r"[&\\´`]")
# Before English endings only, which spares LaTeX's accents. A backtick may also close code.
_MOCK_APOSTROPHE = regex.compile(
    r"(?<=\p{L})(?:´(?=\p{L})|(?:\\'|`(?<!\B`[^`]{0,200}`))(?=(?i:[stmd]|re|ve|ll)\b))"
)
_OPENING_QUOTE = regex.compile(r"\B(?:['‘]|&(?:apos|lsquo|#0?39|#x27|#8216);)")


def plain_words(line: str, kept: Container[str]) -> str:
    """As in caf&eacute;, don&apos;t or don´t. Other spans stay, as do the entities in `kept`."""
    if not _SIGN.search(line):
        return line
    parts: list[str] = []
    quotes, done = bool(_OPENING_QUOTE.search(line)), 0
    for start, end, *_ in find_spans(line):
        seen = line[start:end]
        meant = seen if seen in kept else html.unescape(seen)
        in_word = _is_in_word(line[start - 1 : start], meant, line[end : end + 1], quotes)
        parts += _MOCK_APOSTROPHE.sub("'", line[done:start]), meant if in_word else seen
        done = end
    return "".join(parts) + _MOCK_APOSTROPHE.sub("'", line[done:])


def _is_in_word(before: str, character: str, after: str, may_close_quote: bool) -> bool:
    """The letter on either side may be an entity too."""
    if character not in ("'", "’", "\N{SOFT HYPHEN}"):
        return len(character) == 1 and character.isalpha()
    within = (before.isalnum() or before == ";") and (after.isalpha() or after == "&")
    return within or (before == "s" and not may_close_quote)
