"""The sign that marks a menu item's access key, as in `&File` and `Save _As`."""

from typing import NamedTuple

import regex

from nmtkit.text.spans import find_spans

# Before a word, or within a capitalized one: R&D and snake_case have none.
_MARKED = regex.compile(
    r"(?<![\w&])(?P<head>\p{Lu}\p{Ll}*)?(?P<sign>&amp;|&(?!\w+;)|_)"
    r"(?P<tail>(?(head)\p{Ll}|\p{L})\p{Ll}*+)(?![\w(])"
)
# As Chinese, Japanese and Korean menus have it.
_APPENDED = regex.compile(r"\((?P<sign>&amp;|[&_])(?P<tail>[A-Z])\)")
_LONGEST_LABEL = 80
_MOST_WORDS = 4
_ENDING = regex.compile(r"(?r)[\s.…:：]*\Z")


class Mnemonic(NamedTuple):
    sign: str
    key: str
    offset: int  # In the label without it.


def without_mnemonic(label: str) -> tuple[str, Mnemonic | None]:
    if len(label) > _LONGEST_LABEL or ("&" not in label and "_" not in label):
        return label, None
    if found := _APPENDED.search(label):
        start, end = found.span()
        return label[:start] + label[end:], Mnemonic(
            found["sign"], found["tail"], max(start - 1, 0)
        )
    if len(marked := list(_MARKED.finditer(label))) != 1:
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
