"""sacreBLEU's metrics, set up to suit the language of the text."""

import logging
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric

from nmtkit.config.scoring import ScoreConfig
from nmtkit.errors import NmtkitError

notices = logging.getLogger(__name__)

LANGUAGE_TOKENIZERS = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}
# No tokenizer of sacreBLEU's finds their words without a download.
LANGUAGE_TOKENIZERS |= dict.fromkeys(["th", "lo", "km", "my"], "char")
LANGUAGE_CODES = {"zho": "zh", "cmn": "zh", "jpn": "ja", "kor": "ko"}
UNSPACED_LANGUAGES = {"zh": "Chinese", "ja": "Japanese"}

KANA = "\u3040-\u30ff"
UNSPACED_LETTERS = f"{KANA}\u3400-\u9fff"
# Longer than nearly any word, so such a run is text that nobody has put spaces into.
UNSPACED_RUN = f"[{UNSPACED_LETTERS}]{{5,}}"
SAMPLED_LINES = 100


class MetricSpec(NamedTuple):
    """All that is needed to build a metric again in another process."""

    name: str
    tokenizer: str = ""  # For BLEU.
    split_characters: bool = False  # For TER.
    for_sentences: bool = False  # For BLEU, which would give zero to any line of under four words.


@cache
def build(spec: MetricSpec) -> Metric:
    if spec.name == "bleu":
        # `force` silences advice on tokenized text, which names options that we do not have.
        return BLEU(tokenize=spec.tokenizer, force=True, effective_order=spec.for_sentences)
    if spec.name == "ter":
        return TER(normalized=spec.split_characters, asian_support=spec.split_characters)
    return CHRF()


def select(
    names: Sequence[str], config: ScoreConfig, references: Sequence[str]
) -> list[MetricSpec]:
    language = None
    if config.target_lang:
        code = re.split("[-_]", config.target_lang.lower())[0]
        language = LANGUAGE_CODES.get(code, code)
    elif not config.tokenize and (language := unspaced_language(references)):
        name = UNSPACED_LANGUAGES[language]
        notices.info(f"The references look {name}, so they are scored as with -t {language}.")
    return [
        _bleu(config.tokenize, language)
        if name == "bleu"
        else MetricSpec(name, split_characters=language in UNSPACED_LANGUAGES)
        for name in names
    ]


def sample_of(lines: Sequence[str]) -> Sequence[str]:
    return lines[:: len(lines) // SAMPLED_LINES + 1]


def unspaced_language(lines: Sequence[str]) -> str | None:
    """Split at spaces, such text has a word or two a line, and its BLEU would mean nothing."""
    sample = "\n".join(sample_of(lines))
    if sample.isascii() or 3 * sum(map(len, re.findall(UNSPACED_RUN, sample))) < len(sample):
        return None
    return "ja" if 10 * len(re.findall(f"[{KANA}]", sample)) > len(sample) else "zh"


@cache  # Validation asks again and again; the notice should come once.
def _bleu(tokenizer: str | None, language: str | None) -> MetricSpec:
    spec = MetricSpec("bleu", tokenizer or LANGUAGE_TOKENIZERS.get(language or "", "13a"))
    if not spec.tokenizer.endswith("-mecab"):
        return spec
    try:
        build(spec)
    except RuntimeError as error:
        missing = f"{spec.tokenizer} needs `pip install 'sacrebleu[{spec.tokenizer[:2]}]'`"
        if tokenizer:
            raise NmtkitError(f"--tokenize {missing}. Or use --tokenize char.") from error
        notices.info(f"BLEU counts characters (tok:char), because {missing}.")
        return MetricSpec("bleu", "char")
    return spec
