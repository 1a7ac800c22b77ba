"""How a model learns from its batches."""

from dataclasses import dataclass
from typing import Literal

from nmtkit.config.schema import Settings, option


@dataclass(frozen=True, kw_only=True)
class RecipeConfig(Settings):
    lr: float | None = option(
        None, help="Peak learning rate.  [default: suits the model's width]", minimum=0
    )
    dropout: float | None = option(
        None, help="Dropout.  [default: rises as the data repeats]", minimum=0, maximum=0.9
    )
    label_smoothing: float = option(
        0.1, help="Share of each label spread over the vocabulary.", minimum=0, maximum=1
    )
    both_directions: float = option(
        0.0,
        help="Share of the budget, at its start, that also trains target to source.",
        minimum=0,
        maximum=1,
    )
    precision: Literal["auto", "bf16", "fp32"] = option(
        "auto", help="Type of matrix products; auto takes bf16 where it is fast."
    )
