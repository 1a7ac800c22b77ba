import unicodedata

import pytest

from nmtkit.search.token_filter import END, START, UNREACHABLE, TokenFilter

BYTES = [bytes([byte]) for byte in range(256)]
GRAMMAR = TokenFilter.of([*BYTES, b" word", b"a\nb", None], 261, 259)


def accepts(tokens):
    state = START
    for kind in GRAMMAR.classes[list(tokens)]:
        if GRAMMAR.needs[state, kind] == UNREACHABLE:
            return False
        state = GRAMMAR.transitions[state, kind]
    return GRAMMAR.needs[state, END] == 0


def test_it_accepts_exactly_the_printable_characters():
    for code in [*range(0x3000), *range(0xD700, 0xE100), *range(0xFF00, 0x110000, 61), 0xFFFD]:
        character = chr(code)
        printable = unicodedata.category(character) not in ("Cc", "Cs", "Zl", "Zp")
        spelled = b"a" + character.encode("utf-8", "surrogatepass")
        assert accepts(spelled) == (printable and code != 0xFFFD), hex(code)


@pytest.mark.parametrize(
    "tokens",
    [
        b"",
        b"  ",
        b"a\xc3",
        b"\x80",
        b"\xc0\xaf",
        b"\xf4\x90\x80\x80",
        [0xC3, 256],
        [257],
        [258],
        [260],
    ],
)
def test_it_refuses_blank_broken_and_special_text(tokens):
    assert not accepts(tokens)


def test_a_character_is_begun_only_with_room_to_finish_it():
    assert [GRAMMAR.needs[START, byte] for byte in b"a\xc3\xe4\xf0"] == [1, 2, 3, 4]
