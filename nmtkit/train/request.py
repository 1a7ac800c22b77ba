"""What a command asks of a run, and the settings that follow from it."""

import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple, Self

from nmtkit.config.models import ModelConfig
from nmtkit.config.training import (
    BOTH_DIRECTIONS,
    DENOISING,
    Budget,
    ModelChoice,
    RecipeConfig,
    TrainingConfig,
)
from nmtkit.data.manifest import DataFolder
from nmtkit.distributed import Ranks
from nmtkit.errors import NmtkitError
from nmtkit.text.languages import has_zero_shot_pairs
from nmtkit.train.reversing import can_reverse, is_one_language
from nmtkit.train.settings import KEPT, Values
from nmtkit.version import VERSION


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
        if not can_reverse(data):
            return 0.0
        if (asked := self.recipe.both_directions) is not None:
            return asked
        return 0.0 if is_one_language(data) else BOTH_DIRECTIONS

    def _denoising(self, data: DataFolder) -> float:
        asked = self.recipe.denoising
        possible = data.tokenizers.shared and not data.captions
        if asked and not possible:
            raise NmtkitError("--denoising needs source text, in one vocabulary with the targets.")
        default = DENOISING if possible and has_zero_shot_pairs(data.pairs) else 0.0
        return default if asked is None else asked
