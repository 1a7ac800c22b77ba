"""An automaton over tokens that accepts only printable, well-formed, non-empty text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nmtkit.kernels.interface import Ints
from nmtkit.text.tokenizer import Tokenizer

# A token of one byte has that byte as its class. A SUFFIX would lengthen the word before it.
# UNKNOWN stands for letters that the vocabulary lacks.
WORD, SUFFIX, UNKNOWN, BLANK, END, NEVER = range(256, 262)
# Before anything visible, after a required phrase, and between any other characters.
# The remaining states lie within a character.
START, AFTER_PHRASE, TEXT = range(3)
UNREACHABLE = np.iinfo(np.int16).max

_TAIL = range(0x80, 0xC0)
# UTF-8, less the controls, the line and paragraph separators and the replacement character.
_CHARACTERS = [
    (range(0x21, 0x7F),),
    (range(0xC2, 0xC3), range(0xA0, 0xC0)),
    (range(0xC3, 0xE0), _TAIL),
    (range(0xE0, 0xE1), range(0xA0, 0xC0), _TAIL),
    (range(0xE1, 0xE2), _TAIL, _TAIL),
    (range(0xE2, 0xE3), range(0x80, 0x81), range(0x80, 0xA8)),
    (range(0xE2, 0xE3), range(0x80, 0x81), range(0xAA, 0xC0)),
    (range(0xE2, 0xE3), range(0x81, 0xC0), _TAIL),
    (range(0xE3, 0xED), _TAIL, _TAIL),
    (range(0xED, 0xEE), range(0x80, 0xA0), _TAIL),
    (range(0xEE, 0xEF), _TAIL, _TAIL),
    (range(0xEF, 0xF0), range(0x80, 0xBF), _TAIL),
    (range(0xEF, 0xF0), range(0xBF, 0xC0), range(0x80, 0xBD)),
    (range(0xF0, 0xF1), range(0x90, 0xC0), _TAIL, _TAIL),
    (range(0xF1, 0xF4), _TAIL, _TAIL, _TAIL),
    (range(0xF4, 0xF5), range(0x80, 0x90), _TAIL, _TAIL),
]
_UNPRINTABLE = re.compile(rb"[\x00-\x1f\x7f]|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbf\xbd")


class TokenFilter(NamedTuple):
    classes: Ints  # [V]
    transitions: Ints  # [states, classes]
    # [states, classes]: the fewest tokens, this one included, before the text may end.
    needs: NDArray[np.int16]
    end_id: int

    @classmethod
    def of(
        cls,
        spellings: Sequence[bytes | None],
        size: int,
        end_id: int,
        unknown_id: int | None = None,
    ) -> "TokenFilter":
        """`size` is the model's vocabulary, which may have more rows than there are spellings."""
        classes = np.full(size, NEVER, np.int32)
        classes[: len(spellings)] = [_classify(spelling) for spelling in spellings]
        classes[end_id] = END
        if unknown_id is not None:
            classes[unknown_id] = UNKNOWN
        return cls(classes, *_tables(), end_id)

    @classmethod
    def for_tokenizer(cls, target: Tokenizer, size: int, says_unknown: bool) -> "TokenFilter":
        """A word-level model that `says_unknown` may write that token as it would any word."""
        if not target.word_level:
            return cls.of(target.spellings(), size, target.end_id, target.unknown_id)
        spellings = list(target.spellings())
        spellings[target.unknown_id] = b" word" if says_unknown else None
        return cls.of(spellings, size, target.end_id)


def _classify(spelling: bytes | None) -> int:
    if not spelling or _UNPRINTABLE.search(spelling):
        return NEVER
    if spelling.isspace():
        return BLANK
    if len(spelling) == 1:
        return spelling[0]
    # Scripts that go without spaces begin at U+0E00.
    return SUFFIX if spelling[:1].isalnum() or b"\xc3" <= spelling < b"\xe0\xb8" else WORD


def _tables() -> tuple[Ints, NDArray[np.int16]]:
    states: dict[tuple[range, ...], int] = {}
    for character in _CHARACTERS:
        for read in range(1, len(character)):
            states.setdefault(character[:read], TEXT + 1 + len(states))
    transitions = np.full((TEXT + 1 + len(states), NEVER + 1), TEXT, np.int32)
    needs = np.full(transitions.shape, UNREACHABLE, np.int16)
    for character in _CHARACTERS:
        for read, span in enumerate(character):
            origins = [states[character[:read]]] if read else [START, TEXT]
            transitions[origins, span.start : span.stop] = states.get(character[: read + 1], TEXT)
            needs[origins, span.start : span.stop] = len(character) - read
    needs[[START, TEXT], WORD : UNKNOWN + 1] = needs[TEXT, BLANK] = 1
    needs[TEXT, END] = 0
    transitions[START, BLANK], needs[START, BLANK] = START, 2
    transitions[AFTER_PHRASE], needs[AFTER_PHRASE] = transitions[TEXT], needs[TEXT]
    alphanumeric = [byte for byte in range(0x80) if chr(byte).isalnum()]
    needs[AFTER_PHRASE, [*alphanumeric, *range(0xC3, 0xE0), SUFFIX, UNKNOWN]] = UNREACHABLE
    return transitions, needs
