"""How translations are compared with references."""

from dataclasses import dataclass
from typing import Literal

from nmtkit.config.runtime import ThreadConfig
from nmtkit.config.schema import option

METRICS = ("bleu", "chrf", "ter")
DEFAULT_METRICS = ("bleu", "chrf")

BleuTokenizer = Literal[
    "13a", "intl", "char", "none", "zh", "ja-mecab", "ko-mecab", "spm", "flores101", "flores200"
]


@dataclass(frozen=True, kw_only=True)
class ScoreConfig(ThreadConfig):
    target_lang: str | None = option(
        None, short="-t", help="Language of the text, which picks BLEU's tokenizer."
    )
    tokenize: BleuTokenizer | None = option(
        None, help="sacreBLEU's tokenizer for BLEU.  [default: 13a, or that of zh, ja or ko]"
    )
