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
    agreement: float | None = option(
        None,
        help="Run each batch twice, and pull the two predictions together this strongly.  "
        "[default: starts once the data has repeated often]",
        minimum=0,
    )
    weight_decay: float = option(0.05, help="Decoupled weight decay.", minimum=0)
    both_directions: float = option(
        0.0,
        help="Share of the budget, at its start, that also trains target to source.",
        minimum=0,
        maximum=1,
    )
    precision: Literal["auto", "bf16", "fp32"] = option(
        "auto", help="Type of matrix products; auto takes bf16 where it is fast."
    )

    def peak_rate(self, width: int, fine_tuning: bool) -> float:
        if self.lr is not None:
            return self.lr
        return 0.003 * (128 / width) ** 0.5 * (0.1 if fine_tuning else 1)

    def dropout_at(self, epochs: float) -> float:
        """Data seen for the first time cannot be overfitted, so regularization starts at none."""
        return min(0.2, 0.025 * epochs) if self.dropout is None else self.dropout

    def agreement_at(self, epochs: float) -> float:
        if self.agreement is not None:
            return float(self.agreement)
        return 2.0 if epochs >= 12 else 0.0
