"""From text to token ids and back: the protocol, its SentencePiece implementation, and storage."""

import hashlib
import json
import math
import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from sentencepiece import SentencePieceProcessor

from nmtkit.errors import NmtkitError
from nmtkit.text.lines import normalize
from nmtkit.text.moses import Moses

WORD_MARKER = "▁"
# SentencePiece would read a marker in the text as a space, so it is replaced by this character,
# which `normalize` never leaves in a text.
_ESCAPED_MARKER = "\x1f"
# The protocol buffer `normalizer_spec { add_dummy_prefix: false }`; a field's later value wins.
_NO_LEADING_SPACE = b"\x1a\x02\x18\x00"
# For `cost`, in nats. Each further piece costs extra: common pieces seldom make a word together.
_UNSEEN_COST, _JOINING_COST, _MARKER_COST = 25.0, 3.0, 1.0


class Tokenizer(Protocol):
    """Cuts text into numbered pieces, after any Moses steps, and joins them again.

    An implementation inherits from this, supplies the abstract members, and is added to `_load`.
    """

    kind: str  # What a folder's description calls the file that holds `model`.
    model: bytes
    moses: Moses | None
    size: int
    end_id: int
    unknown_id: int

    @abstractmethod
    def encode_prepared(self, text: str) -> list[int]:
        """The ids of one text from `prepare`."""

    @abstractmethod
    def encode_phrase(self, text: str, after_space: bool) -> list[int]:
        """The ids that write exactly `text` within a sentence."""

    @abstractmethod
    def pieces(self) -> list[str]:
        """A name for each id, such as `▁the`, `<0x0A>` or `</s>`."""

    @abstractmethod
    def spellings(self) -> Sequence[bytes | None]:
        """The UTF-8 bytes that each id writes; None for control and unknown tokens."""

    @abstractmethod
    def cost(self, word: str) -> float:
        """Roughly the negative log of the word's frequency in the tokenizer's training text."""

    @cached_property
    def word_level(self) -> bool:
        """Whether each word is one token, which is the unknown token if it has no piece."""
        return False

    @cached_property
    def encodes_words_alone(self) -> bool:
        """Whether a line's ids are always those of its words, encoded one by one."""
        return False

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two tokenizers that give the same ids."""
        digest = hashlib.sha256(self.model)
        for description in self.descriptions().values():
            digest.update(json.dumps(description, sort_keys=True).encode())
        return digest.hexdigest()[:16]

    def descriptions(self) -> dict[str, Any]:
        """What is stored as JSON beside `model`."""
        return {"moses": self.moses.description()} if self.moses else {}

    def prepare(self, lines: Iterable[str]) -> list[str]:
        """The text that is cut into pieces."""
        texts = map(normalize, lines)
        return self.moses.apply(texts) if self.moses else list(texts)

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """The ids of each line, without an end token."""
        return list(map(self.encode_prepared, self.prepare(lines)))

    def encode_prompt(self, prompt: str) -> list[int]:
        """The ids of a prompt, which unlike a user's text may be a control token."""
        return self.encode([prompt])[0]

    def decode(self, sentences: Iterable[Sequence[int]]) -> list[str]:
        # SentencePiece's own decoding is slower, and gives up the GIL at each sentence.
        spellings = self.spellings()
        written = (b"".join([spellings[token] or b"" for token in ids]) for ids in sentences)
        texts = [text.decode(errors="replace").lstrip(" ") for text in written]
        return list(map(self.moses.undo, texts)) if self.moses else texts

    def input_pieces(self) -> list[str]:
        """The pieces that encoding a text can produce."""
        return self.pieces()


class SentencePieceTokenizer(Tokenizer):
    kind = "sentencepiece"

    def __init__(self, model: bytes, moses: Moses | None = None) -> None:
        self.model, self.moses = model, moses
        self._processor = SentencePieceProcessor()
        self._processor.load_from_serialized_proto(model)
        self.size = self._processor.get_piece_size()
        self.end_id, self.unknown_id = self._processor.eos_id(), self._processor.unk_id()

    @classmethod
    def from_file(cls, path: Path, moses: Moses | None = None) -> Self:
        try:
            tokenizer = cls(path.read_bytes(), moses)
        except (RuntimeError, ValueError) as error:
            raise NmtkitError(
                f"{path} is not a SentencePiece model. Make one with `nmtkit train-bpe`."
            ) from error
        if tokenizer.end_id < 0:
            raise NmtkitError(
                f"{path} has no end-of-sentence token. Make a model with `nmtkit train-bpe`."
            )
        return tokenizer

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        texts = self.prepare(lines)
        # One call for many lines gives up the GIL once, not once a line.
        if len(texts) > 1 and not self.word_level and not any(WORD_MARKER in t for t in texts):
            return self._processor.encode(texts, num_threads=1)
        return list(map(self.encode_prepared, texts))

    def encode_prepared(self, text: str) -> list[int]:
        if self.word_level:  # SentencePiece would give a run of unknown words one token.
            words = map(self._processor.encode, text.split())
            return [ids[0] if len(ids) == 1 else self.unknown_id for ids in words]
        if WORD_MARKER in text and self._marker_bytes:
            ids = self._processor.encode(text.replace(WORD_MARKER, _ESCAPED_MARKER))
            return [new for old in ids for new in self._marker_bytes.get(old, [old])]
        return self._processor.encode(text)

    def encode_phrase(self, text: str, after_space: bool) -> list[int]:
        begins_word = after_space or self.word_level
        return self.encode_prepared(text) if begins_word else self._within_word.encode(text)

    @cached_property
    def _within_word(self) -> SentencePieceProcessor:
        return SentencePieceProcessor(model_proto=self.model + _NO_LEADING_SPACE)

    @cached_property
    def word_level(self) -> bool:
        pieces = map(self._processor.id_to_piece, range(self.size))
        spellings = (self._spelling(token, piece) for token, piece in enumerate(pieces))
        return all(spelling.startswith(b" ") for spelling in spellings if spelling)

    @cached_property
    def encodes_words_alone(self) -> bool:
        if self.word_level:
            return True
        is_bpe = self._is_bpe  # Unigram breaks ties by sums over the whole line.
        first, second, both = map(self.encode_prepared, ["a", "b", " a  b"])
        spans_words = any(WORD_MARKER in piece[1:] for piece in self.pieces())
        return is_bpe and bool(self._marker_bytes) and first + second == both and not spans_words

    @cached_property
    def _is_bpe(self) -> bool:
        """Told by the scores: only BPE's are whole numbers, the negated ranks of its merges."""
        return all(map(float.is_integer, self._processor.get_score([*range(len(self._processor))])))

    def cost(self, word: str) -> float:
        processor, total = self._processor, -_JOINING_COST
        for token in processor.encode(word):
            if processor.id_to_piece(token) == WORD_MARKER:  # T5 has no piece for " a" or " he".
                total += _MARKER_COST
                continue
            total += _JOINING_COST
            if processor.is_unknown(token) or processor.is_byte(token):
                total += _UNSEEN_COST
            elif self._is_bpe:  # By Zipf's law.
                total += math.log(10 * (1 - processor.get_score(token)))
            else:
                total -= processor.get_score(token)
        return total

    def pieces(self) -> list[str]:
        return self._processor.id_to_piece(list(range(self.size)))

    def spellings(self) -> Sequence[bytes | None]:
        return self._spellings

    @cached_property
    def _spellings(self) -> list[bytes | None]:
        return [self._spelling(token, piece) for token, piece in enumerate(self.pieces())]

    def _spelling(self, token: int, piece: str) -> bytes | None:
        if self._processor.is_byte(token):
            return bytes.fromhex(piece[3:5])
        if self._processor.is_control(token) or token == self.unknown_id:
            return None
        return piece.replace(WORD_MARKER, " ").encode()

    @cached_property
    def _marker_bytes(self) -> dict[int, list[int]]:
        """Maps the escaped marker's id to the marker's byte ids. Empty without byte fallback."""
        escaped, *marker = (
            self._processor.piece_to_id(f"<0x{byte:02X}>")
            for byte in (_ESCAPED_MARKER + WORD_MARKER).encode()
        )
        return {escaped: marker} if self._processor.is_byte(escaped) else {}


class IdMap(NamedTuple):
    """A model's ids for its pieces, where they are not SentencePiece's."""

    pieces: dict[str, int]
    controls: dict[str, int]  # The end token, language tags and so on. No text becomes one.

    @classmethod
    def of(cls, ids: dict[str, int], tag: re.Pattern[str]) -> Self:
        is_control = re.compile(rf"</?s>|<pad>|<unk>|<mask>|madeupword\d+|{tag.pattern}").fullmatch
        controls = {name: token for name, token in ids.items() if is_control(name)}
        return cls({name: token for name, token in ids.items() if name not in controls}, controls)


class MappedTokenizer(SentencePieceTokenizer):
    """SentencePiece cuts the text, and a map numbers the pieces. Either may lack some of them."""

    word_level = encodes_words_alone = False
    encode = Tokenizer.encode  # SentencePiece's call for many lines would give its own ids.

    def __init__(self, model: bytes, ids: IdMap) -> None:
        super().__init__(model)
        self.ids = ids
        self.size = 1 + max(*ids.pieces.values(), *ids.controls.values())
        self.end_id, self.unknown_id = ids.controls["</s>"], ids.controls["<unk>"]

    def descriptions(self) -> dict[str, Any]:
        return {"ids": self.ids._asdict()}

    def encode_prompt(self, prompt: str) -> list[int]:
        controls = self.ids.controls
        return [controls[prompt]] if prompt in controls else super().encode_prompt(prompt)

    def encode_prepared(self, text: str) -> list[int]:
        return self.encode_phrase(text, after_space=True)

    def encode_phrase(self, text: str, after_space: bool) -> list[int]:
        processor = self._processor if after_space else self._within_word
        numbers, unknown = self.ids.pieces, self.unknown_id
        ids: list[int] = []
        for piece in processor.encode(text, out_type=str):
            if piece in numbers:
                ids.append(numbers[piece])
            elif processor.piece_to_id(piece) != processor.unk_id():
                ids.append(unknown)
            else:  # A run of characters that SentencePiece lacks. The map may have them.
                for known, run in groupby(piece, numbers.__contains__):
                    ids += map(numbers.__getitem__, run) if known else [unknown]
        return ids

    def pieces(self) -> list[str]:
        names = {token: name for part in self.ids for name, token in part.items()}
        return [names.get(token) or f"<unused_{token}>" for token in range(self.size)]

    def input_pieces(self) -> list[str]:
        own = self._processor.id_to_piece(list(range(self._processor.get_piece_size())))
        return [piece for piece in own if piece in self.ids.pieces]

    @cached_property
    def _spellings(self) -> list[bytes | None]:
        spellings: list[bytes | None] = [None] * self.size
        for piece, token in self.ids.pieces.items():
            spellings[token] = piece.replace(WORD_MARKER, " ").encode()
        for byte in range(256):
            if (name := f"<0x{byte:02X}>") in self.ids.pieces:
                spellings[self.ids.pieces[name]] = bytes([byte])
        return spellings


class Tokenizers(NamedTuple):
    source: Tokenizer
    target: Tokenizer

    @property
    def shared(self) -> bool:
        """Whether an id means the same piece on both sides."""
        source, target = (each.descriptions().get("ids", each.model) for each in self)
        return source == target

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the files, and return the description that `load` needs."""
        description = {}
        one_model = self.source.model == self.target.model
        for side, tokenizer in self._asdict().items():
            files = {tokenizer.kind: "tokenizer.model" if one_model else f"{side}.model"}
            (folder / files[tokenizer.kind]).write_bytes(tokenizer.model)
            for kind, content in tokenizer.descriptions().items():
                owner = "tokenizer" if kind == "ids" and self.shared else side
                files[kind] = f"{owner}.{kind}.json"
                (folder / files[kind]).write_text(json.dumps(content))
            description[side] = {"files": files, "fingerprint": tokenizer.fingerprint}
        return description

    @classmethod
    def load(cls, folder: Path, description: dict[str, Any]) -> Self:
        source = _load(folder, description["source"])
        if description["target"] == description["source"]:
            return cls(source, source)
        return cls(source, _load(folder, description["target"]))


def _load(folder: Path, description: dict[str, Any]) -> Tokenizer:
    files = description["files"]
    path = folder / files[SentencePieceTokenizer.kind]
    if "ids" in files:
        ids = IdMap(**json.loads((folder / files["ids"]).read_bytes()))
        try:
            tokenizer: Tokenizer = MappedTokenizer(path.read_bytes(), ids)
        except RuntimeError as error:
            raise ValueError(f"{path.name} is damaged") from error
    else:
        steps = json.loads((folder / files["moses"]).read_bytes()) if "moses" in files else None
        tokenizer = SentencePieceTokenizer.from_file(path, Moses(**steps) if steps else None)
    if tokenizer.fingerprint != description["fingerprint"]:
        raise NmtkitError(
            f"The tokenizer in {folder} ({', '.join(files.values())}) is not the one that the "
            "folder was made with. Put the original back."
        )
    return tokenizer
