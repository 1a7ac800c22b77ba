"""How translations are scored and aligned: the options of `score`, `ratings` and `align-viz`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from nmtkit.config.runtime import ThreadConfig
from nmtkit.config.schema import Settings, option
from nmtkit.config.translation import ContextUse, ModelUse
from nmtkit.errors import NmtkitError

METRICS = ("bleu", "chrf", "ter")
DEFAULT_METRICS = ("bleu", "chrf")

BleuTokenizer = Literal[
    "13a", "intl", "char", "none", "zh", "ja-mecab", "ko-mecab", "spm", "flores101", "flores200"
]

FIGURE_FORMATS = "svg", "png", "pdf"
_LINE_RANGE = re.compile(r"\s*([1-9][0-9]{0,11})(?:-([1-9][0-9]{0,11}))?\s*")


@dataclass(frozen=True, kw_only=True)
class ScoreConfig(ThreadConfig):
    target_lang: str | None = option(
        None, short="-t", help="Target language: picks BLEU's tokenizer or a model's direction."
    )
    tokenize: BleuTokenizer | None = option(
        None, help="sacreBLEU's tokenizer for BLEU.  [default: 13a, or that of zh, ja or ko]"
    )


@dataclass(frozen=True, kw_only=True)
class AnalysisConfig(ScoreConfig):
    """What `score -r` reports besides the corpus scores."""

    confidence: bool = option(False, help="Give one system the 95% intervals that several get.")
    paired_test: Literal["bs", "ar", "none"] = option(
        "bs", help="Against the first system: paired bootstrap or approximate randomization."
    )
    seed: int = option(12345, help="Of the resampling.", minimum=0)
    distribution: bool = option(False, help="Percentiles of sentence scores, and faulty lines.")
    bad_below: float = option(
        20.0, help="A sentence with a lower chrF is very bad.", minimum=0, maximum=100
    )
    worst: int = option(0, help="Show this many of the worst sentences.", minimum=0)
    sentence_level: bool = option(False, help="Print each line's scores and faults instead.")
    by_length: bool = option(False, help="Scores by the length of the source.")
    length_buckets: str = option("10,20,30,40,50", help="The lengths at which buckets begin.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(edge.strip().isdecimal() for edge in self.length_buckets.split(",")):
            raise NmtkitError("--length-buckets takes whole numbers with commas, as in 10,20,50.")

    @property
    def bucket_starts(self) -> list[int]:
        return sorted({0, *map(int, self.length_buckets.split(","))})


@dataclass(frozen=True, kw_only=True)
class ForcedConfig(ContextUse):
    """Scoring by a model."""

    nbest: bool = option(False, help="The input is a Moses n-best list: add the model's score.")
    feature: str = option("nmtkit", help="The name of that score in the list.")
    rerank: float | None = option(
        None,
        help="Sort the list by a new total, in which the model has this weight, from 0 to 1.",
        minimum=0,
        maximum=1,
    )
    lenpen: float = option(
        1.0, help="--rerank divides by the length to this power.", minimum=-10, maximum=10
    )
    best: bool = option(False, help="Print only each best translation. Implies --rerank 1.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.feature.isidentifier():
            raise NmtkitError("--feature must be a name of letters, digits and underscores.")

    @property
    def weight(self) -> float:
        return float(self.best) if self.rerank is None else self.rerank


@dataclass(frozen=True, kw_only=True)
class SheetConfig(Settings):
    """A rating sheet."""

    # Within these bounds no rating has a thousands separator, so 1,500 and 1.500 mean the same.
    lowest: int = option(0, help="The worst rating.", minimum=-100, maximum=100)
    highest: int = option(100, help="The best rating.", minimum=-100, maximum=100)
    sample: int | None = option(
        None, help="Draw this many documents, or lines if there is no --docs.", minimum=1
    )
    seed: int = option(1, help="Of the sample and the order.", minimum=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lowest >= self.highest:
            raise NmtkitError("--highest must be above --lowest.")

    @property
    def scale(self) -> tuple[int, int]:
        return self.lowest, self.highest


@dataclass(frozen=True, kw_only=True)
class AlignmentConfig(Settings):
    """Which attention the heat maps and word links are computed from."""

    symmetrize: Literal["joint", "intersection", "union", "grow-diag-final-and"] | None = option(
        None,
        help="How to use --reverse-model: weigh both models' evidence together, or combine "
        "their finished links.  [default: joint]",
    )
    layer: int | None = option(
        None, help="Show this decoder layer's own attention, counting from 1.", minimum=1
    )
    head: int | None = option(
        None, help="One head of --layer, counting from 1.  [default: their mean]", minimum=1
    )
    step: Literal["writing", "reading"] | None = option(
        None,
        help="Take --layer's attention at the step that writes a word, or at the next, which "
        "reads it.  [default: writing]",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.head or self.step) and not self.layer:
            raise NmtkitError("--head and --step choose within a layer. Name it with --layer.")


@dataclass(frozen=True, kw_only=True)
class AttentionConfig(ModelUse, AlignmentConfig):
    format: Literal["terminal", "html", "svg", "png", "pdf", "pharaoh"] | None = option(
        None,
        help="pharaoh prints each line's links between words.  "
        "[default: terminal; with -o, the picture that its suffix names, else html]",
    )
    subwords: bool = option(False, help="Give each subword a row or column, not each word.")
    lines: str | None = option(None, help="Only these lines, such as 3 or 1-5,9.")
    gold_from_one: bool = option(False, help="--gold counts words from 1.")
    gold_swapped: bool = option(False, help="--gold has each link's target word first.")

    def format_for(self, output: Path | None) -> str:
        if self.format or output is None:
            return self.format or "terminal"
        suffix = output.suffix.lower().removeprefix(".")
        if suffix in ("jpg", "jpeg", "gif", "webp", "eps"):
            raise NmtkitError(f"Pictures are SVG, PNG or PDF. Name it {output.stem}.png.")
        return suffix if suffix in FIGURE_FORMATS else "html"

    def line_ranges(self) -> list[range]:
        """The line numbers that --lines selects. An empty list means every line."""
        ranges = []
        for part in self.lines.split(",") if self.lines is not None else ():
            match = _LINE_RANGE.fullmatch(part)
            if not (match and (numbers := range(int(match[1]), int(match[2] or match[1]) + 1))):
                raise NmtkitError(
                    f"--lines takes numbers from 1, such as 3 or 1-5,9, not {self.lines!r}."
                )
            ranges.append(numbers)
        return ranges
