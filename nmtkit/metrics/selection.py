"""sacreBLEU's metrics, set up to suit the language of the text."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import regex
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric

from nmtkit.config.scoring import ScoreConfig
from nmtkit.errors import NmtkitError
from nmtkit.text.languages import language_of

notices = logging.getLogger(__name__)

# No tokenizer of sacreBLEU's finds the words of these without a download.
_SCRIPTS = {"th": "Thai", "lo": "Lao", "km": "Khmer", "my": "Myanmar", "bo": "Tibetan"}
LANGUAGE_TOKENIZERS = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}
LANGUAGE_TOKENIZERS |= dict.fromkeys(_SCRIPTS, "char")
UNSPACED_LANGUAGES = {"zh": "Chinese", "ja": "Japanese"} | _SCRIPTS | {"my": "Burmese"}

KANA = "\u3040-\u30ff"
UNSPACED_LETTERS = f"{KANA}\u3400-\u9fff"
# Longer than nearly any word, so such a run is text that nobody has put spaces into.
_UNSPACED_RUNS = {"zh": f"[{UNSPACED_LETTERS}]{{5,}}"}
_UNSPACED_RUNS |= {code: rf"\p{{{script}}}{{12,}}" for code, script in _SCRIPTS.items()}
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
    language = config.target_lang and language_of(config.target_lang)
    if not (language or config.tokenize) and (language := unspaced_language(references)):
        name = UNSPACED_LANGUAGES[language]
        notices.info(f"The references look {name}, so they are scored as with -t {language}.")
    return [
        _bleu(config.tokenize, language)
        if name == "bleu"
        else MetricSpec(name, split_characters=language in ("zh", "ja"))
        for name in names
    ]


def sample_of(lines: Sequence[str]) -> Sequence[str]:
    return lines[:: len(lines) // SAMPLED_LINES + 1]


def unspaced_language(lines: Sequence[str]) -> str | None:
    """Split at spaces, such text has a word or two a line, and its BLEU would mean nothing."""
    sample = "\n".join(sample_of(lines))
    if sample.isascii():
        return None
    for language, run in _UNSPACED_RUNS.items():
        if 3 * sum(map(len, regex.findall(run, sample))) >= len(sample):
            return "ja" if 10 * len(regex.findall(f"[{KANA}]", sample)) > len(sample) else language
    return None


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
