"""How a vocabulary is learned, and how parallel text and pictures become a data folder."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple, Self

from nmtkit.config.models import MAX_POSITIONS
from nmtkit.config.runtime import DeviceConfig
from nmtkit.config.schema import Settings, option
from nmtkit.errors import NmtkitError

DEFAULT_NETWORK = "microsoft/resnet-50"
# The source language of a model that reads nothing but pictures, and the suffix of their lists.
IMAGES = "images"

MAX_SUBWORDS = 256
MAX_CHARACTERS = 1024
MAX_HOLDOUT = 1000
MAX_CONTEXT = 3
MAX_WEIGHT_RATIO = 1e6

Languages = tuple[str, str]  # Source and target.


class NetworkRecord(NamedTuple):
    name: str  # On the hub, or an absolute path.
    fingerprint: str  # Of its weights, and of how it takes pixels.
    rows: int
    columns: int
    width: int  # Features of a cell.

    @property
    def cells(self) -> int:
        return self.rows * self.columns


@dataclass(frozen=True, kw_only=True)
class PictureConfig(DeviceConfig):
    image_network: str | None = option(
        None, help=f"A Hugging Face folder or hub name, for --images.  [default: {DEFAULT_NETWORK}]"
    )
    reuse_images: Path | None = option(
        None, help="Take the network, and the features that it has given, from this data folder."
    )


class TrainingText(NamedTuple):
    prefix: str
    weight: float

    @classmethod
    def listed(cls, prefixes: Sequence[str], weights: Sequence[float]) -> list[Self]:
        if weights and len(weights) != len(prefixes):
            raise NmtkitError(
                f"Give one --weight for each --trainpref, or none; here are {len(weights)} "
                f"for {len(prefixes)}."
            )
        if not all(0 < weight / MAX_WEIGHT_RATIO <= min(weights) < math.inf for weight in weights):
            raise NmtkitError(
                f"Each --weight must be above 0, and at most {MAX_WEIGHT_RATIO:,.0f} times another."
            )
        return list(map(cls, prefixes, weights or [1.0] * len(prefixes)))


@dataclass(frozen=True, kw_only=True)
class VocabularyConfig(Settings):
    vocab_size: int | None = option(
        None,
        help="Pieces in the vocabulary.  [default: to suit the corpus]",
        minimum=4,
        maximum=10_000_000,
    )
    model_type: Literal["bpe", "unigram", "char", "word"] = option(
        "bpe", help="Kind of piece. All but word spell unknown characters as bytes."
    )
    sample_mb: float = option(
        50.0, help="Learn from a random sample of at most this many megabytes.", minimum=0.01
    )


@dataclass(frozen=True, kw_only=True)
class CorpusConfig(Settings):
    source_lang: str | None = option(
        None, help="Source language, as in the files' names.", short="-s"
    )
    target_lang: str | None = option(
        None, help="Target language, as in the files' names.", short="-t"
    )
    pairs: str | None = option(
        None, help="In place of -s and -t, several pairs for one model: en-de,de-en,en-fr."
    )
    context: int = option(
        0,
        help="Earlier sentences for the model to read. PREFIX.docs names each line's document.",
        minimum=0,
        maximum=MAX_CONTEXT,
    )
    images: bool = option(
        False,
        help=f"PREFIX.{IMAGES} names each line's picture. Without -s, the text is captions.",
    )
    holdout: int | None = option(
        None,
        help=f"Pairs to hold out without --validpref.  [default: 5%, at most {MAX_HOLDOUT}]",
        minimum=0,
    )
    max_length: int | None = option(
        None,
        help="Drop training pairs with more tokens than this on a side.  "
        f"[default: {MAX_SUBWORDS}; {MAX_CHARACTERS} for characters]",
        minimum=1,
        maximum=MAX_POSITIONS - 1,
    )
    max_ratio: float = option(
        3.0,
        help="Drop training pairs whose length ratio is this many times off the corpus's usual "
        "one; inf keeps all.",
        minimum=1,
    )
    tokenizer: Literal["none", "moses"] = option(
        "none", help="Split off punctuation before subwords; translate undoes it."
    )
    truecase: bool = option(
        False, help="Give a sentence's first word its usual case; translate undoes it."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.images and (self.pairs or self.context):
            raise NmtkitError("--images goes with neither --pairs nor --context.")
        if self.images and not self.target_lang:
            raise NmtkitError("Give the language of the captions or translations with -t.")
        for language in chain.from_iterable(self.language_pairs):
            if not re.fullmatch(r"\w[\w.-]*", language):
                raise NmtkitError(f"{language!r} is not a language code, such as en or pt-BR.")
        if self.language_pairs[1:] and (self.truecase or self.tokenizer != "none"):
            raise NmtkitError("--tokenizer and --truecase have rules for one language pair only.")

    @property
    def captions(self) -> bool:
        return self.images and self.source_lang in (None, IMAGES)

    @property
    def language_pairs(self) -> list[Languages]:
        source, target = IMAGES if self.captions else self.source_lang, self.target_lang
        if self.pairs is None and source is not None and target is not None:
            return [(source, target)]
        if not self.pairs or source or target:
            raise NmtkitError("Give both -s and -t, or --pairs in their place.")
        return list(dict.fromkeys(map(_language_pair, re.split(r"\s*,\s*", self.pairs.strip()))))


def _language_pair(text: str) -> Languages:
    codes = text.split(":" if ":" in text else "-")
    if len(codes) != 2:
        raise NmtkitError(
            f"{text!r} in --pairs is not a pair such as en-de. If a code has a hyphen, write "
            "en:pt-BR."
        )
    return codes[0], codes[1]
