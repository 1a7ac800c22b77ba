"""Which characters a model can read."""

import unicodedata

from nmtkit.text.tokenizer import MappedTokenizer, Tokenizer

# A tokenizer may fold a ligature or a wide letter, but these folds change what is meant.
_MEANINGFUL_FORMS = ("<super>", "<sub>", "<fraction>", "<circle>", "<square>", "<font>")
_JOINERS = "\u200c\u200d"
# Letters that Unicode does not take apart.
_PLAIN_LETTERS = str.maketrans(
    {"œ": "oe", "Œ": "Oe", "æ": "ae", "Æ": "Ae", "ß": "ss"}
    | dict(zip("øØłŁđĐı", "oOlLdDi", strict=True))
)
# Read as their plain twins by a model that lacks them.
_PLAIN_FORMS = {
    **dict.fromkeys("‘’‚ʼ", "'"),
    **dict.fromkeys("‐‑–—", "-"),
    **dict.fromkeys(_JOINERS, ""),
    "…": "...",
}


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
        """The characters that the model has never seen, or would take for others."""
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
            return (
                isinstance(self._tokenizer, MappedTokenizer)
                and character in self._tokenizer.ids.pieces
            )
        return bool(read.strip()) and self._in_pieces >= set(read.strip())


def without_accents(text: str) -> str:
    decomposed = unicodedata.normalize("NFD", text.translate(_PLAIN_LETTERS))
    return "".join(each for each in decomposed if not unicodedata.combining(each))


def _is_special(piece: str) -> bool:
    return piece.startswith("<") and piece.endswith(">")
