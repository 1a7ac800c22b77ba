"""A run's settings: what a command asks, the defaults that depend on the data, and later changes.

A run records them, so that it resumes with them and can tell when they change.
"""

import math
from collections import Counter
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from nmtkit.config.models import ModelConfig
from nmtkit.config.schema import flag_of
from nmtkit.config.training import (
    BOTH_DIRECTIONS,
    DENOISING,
    Budget,
    ModelChoice,
    RecipeConfig,
    TrainingConfig,
)
from nmtkit.data.manifest import Corpus, DataFolder
from nmtkit.distributed import Ranks
from nmtkit.errors import NmtkitError
from nmtkit.text.languages import UNSPACED, base_language, has_zero_shot_pairs
from nmtkit.text.tokenizer import Tokenizers
from nmtkit.version import VERSION

# The options that decide, with the data, the architecture and the budget, what model comes out.
RECIPE = (
    *(option.name for option in fields(RecipeConfig)),
    *("seed", "max_tokens", "update_freq", "warmup_updates", "validate_interval_updates"),
)
# Those that a resumed run keeps unless they are given. Forgetting the last two would delete files.
KEPT = (*RECIPE, "keep_checkpoints", "average_checkpoints")
BUDGET = tuple(option.name for option in fields(Budget))

SAMPLED_PAIRS = 1000
# The share of running words that both sides have: under 0.1 between English and French or German,
# and about 0.75 between two translations of one text.
ONE_LANGUAGE_OVERLAP = 1 / 3

Values = dict[str, Any]


class RunRequest(NamedTuple):
    """All that the command line says about a run."""

    data: Path
    choice: ModelChoice
    budget: Budget
    recipe: RecipeConfig
    config: TrainingConfig
    given: frozenset[str]  # The names of the options that were not left to their defaults.

    def resolved(
        self, data: DataFolder, model: ModelConfig, ranks: Ranks, fine_tuning: bool
    ) -> Values:
        """The values for `RunSettings`, with each default that is one number filled in."""
        recipe, options = self.recipe, asdict(self.recipe) | asdict(self.config)
        options |= {
            "lr": recipe.peak_rate(model, fine_tuning),
            "label_smoothing": recipe.smoothing(model, fine_tuning),
            "both_directions": 0.0 if fine_tuning else self._both_directions(data),
            "denoising": self._denoising(data),
            "max_tokens": self.config.batch_tokens(ranks.device),
        }
        # JSON has no infinity.
        values = {name: "inf" if options[name] == math.inf else options[name] for name in KEPT}
        place = {"data": str(data.path.resolve()), "device": ranks.device, "ranks": ranks.count}
        return values | asdict(self.budget) | place | {"version": VERSION}

    def with_values(self, values: Values) -> Self:
        kept: Values = {name: math.inf if values[name] == "inf" else values[name] for name in KEPT}
        recipe = RecipeConfig(**{name: kept.pop(name) for name in asdict(self.recipe)})
        return self._replace(recipe=recipe, config=replace(self.config, **kept))

    def _both_directions(self, data: DataFolder) -> float:
        # No tag marks a reversed pair, so the model must have none, and only one vocabulary.
        if not data.tokenizers.shared or len(data.pairs) > 1 or data.captions:
            return 0.0
        if (asked := self.recipe.both_directions) is not None:
            return asked
        monolingual = any(_is_monolingual(corpus, data.tokenizers) for corpus in data.corpora)
        return 0.0 if monolingual else BOTH_DIRECTIONS

    def _denoising(self, data: DataFolder) -> float:
        asked = self.recipe.denoising
        possible = data.tokenizers.shared and not data.captions
        if asked and not possible:
            raise NmtkitError("--denoising needs source text, in one vocabulary with the targets.")
        default = DENOISING if possible and has_zero_shot_pairs(data.pairs) else 0.0
        return default if asked is None else asked


def _is_monolingual(corpus: Corpus, tokenizers: Tokenizers) -> bool:
    """Whether both sides are in one language. Reversed pairs would then teach a model errors.

    The text is examined as well as the codes, which may be such as `src` and `tgt`.
    """
    import regex  # Late, since `nmtkit info` imports this module.

    if len(set(map(base_language, corpus.languages))) == 1:
        return True
    train, word = corpus.splits["train"], regex.compile(rf"[{UNSPACED}]|[\p{{L}}\p{{M}}]+")
    chosen = np.linspace(0, len(train) - 1, min(len(train), SAMPLED_PAIRS), dtype=int).tolist()
    source, target = (
        Counter(word.findall(" ".join(tokenizer.decode(stream[n].tolist() for n in chosen))))
        for tokenizer, stream in zip(tokenizers, (train.source, train.target), strict=True)
    )
    overlap = (source & target).total() / max(1, min(source.total(), target.total()))
    return overlap > ONE_LANGUAGE_OVERLAP


@dataclass
class RunSettings:
    # KEPT, where None is a default that varies over the run; BUDGET; data, version, device, ranks.
    values: Values = field(default_factory=dict)
    changes: list[Values] = field(default_factory=list)  # Each has update, name, old and new.
    recorded_from: int = 0  # The update, in a run that began before settings were recorded.
    bleu_signatures: dict[str, str] = field(default_factory=dict)


def changes_between(old: Values, new: Values, update: int = 0) -> list[Values]:
    return [
        {"update": update, "name": name, "old": old[name], "new": value}
        for name, value in new.items()
        if name in old and format_value(name, old[name]) != format_value(name, value)
    ]


def describe_change(change: Values) -> str:
    name = change["name"]
    old, new = (format_value(name, change[key]) for key in ("old", "new"))
    return f"{label_of(name)} from {old} to {new}"


def label_of(name: str) -> str:
    return flag_of(name) if name in KEPT + BUDGET else name


def format_value(name: str, value: Any) -> str:
    if value is None:
        return "none" if name in (*BUDGET, "average_checkpoints") else "automatic"
    return f"{value:g}" if isinstance(value, float) else str(value)
