"""How a model learns from its batches.

Pairs seen for the first time cannot be overfitted, so by default regularization grows with the
number of passes over the data. One recipe then suits small and large corpora, under any budget.
"""

import math
from dataclasses import dataclass
from typing import Literal

from nmtkit.config.families import ModelConfig
from nmtkit.config.model import TransformerConfig
from nmtkit.config.schema import Settings, option

# The peak rate at width 128. It falls with the root of the width.
RATE = 0.006
FINE_TUNING_SHARE = 0.05
LABEL_SMOOTHING = 0.1
# T5's weights are several times the usual size. It was trained without smoothing, and would spend
# a short run on learning to doubt itself.
T5_RATE = 0.001
# A recurrent model has no norms. If its matrices amplify more than this, its states turn chaotic
# and gradients explode; and under Muon, matrices grow at any rate.
RECURRENT_GAIN = 3.0
# Dropout and weight decay rise to these values over this many epochs.
DROPOUT = 0.12
WEIGHT_DECAY = 0.25
RISING_EPOCHS = 8
# Agreement doubles the cost of a batch, so it waits until new passes over the data teach little.
AGREEMENT = 4.0
AGREEMENT_EPOCHS = 10
BOTH_DIRECTIONS = 0.3
SAMPLING_TEMPERATURE = 2.0
DENOISING = 0.1


@dataclass(frozen=True, kw_only=True)
class RecipeConfig(Settings):
    lr: float | None = option(
        None, help="Peak learning rate.  [default: suits the model]", minimum=0
    )
    dropout: float | None = option(
        None,
        help=f"Dropout.  [default: rises to {DROPOUT} over {RISING_EPOCHS} epochs]",
        minimum=0,
        maximum=0.9,
    )
    weight_decay: float | None = option(
        None,
        help=f"Weight decay.  [default: rises to {WEIGHT_DECAY} over {RISING_EPOCHS} epochs]",
        minimum=0,
    )
    label_smoothing: float | None = option(
        None,
        help="Share of each label spread over the vocabulary.  "
        f"[default: {LABEL_SMOOTHING}; 0 for T5]",
        minimum=0,
        maximum=1,
    )
    agreement: float | None = option(
        None,
        help="Run each batch under two dropout masks, and pull the predictions together this "
        f"strongly.  [default: {AGREEMENT:g} after {AGREEMENT_EPOCHS} epochs]",
        minimum=0,
    )
    both_directions: float | None = option(
        None,
        help="Until this share of the budget is spent, repeated data also trains target to source."
        f"  [default: {BOTH_DIRECTIONS}; 0 if both sides are in one language]",
        minimum=0,
        maximum=1,
    )
    sampling_temperature: float = option(
        SAMPLING_TEMPERATURE,
        help="With several language pairs: 1 draws each by its size, and inf draws all equally.",
        minimum=1,
        maximum=math.inf,
    )
    denoising: float | None = option(
        None,
        help="Share of pairs that restore a damaged copy of their target, for zero-shot "
        f"translation.  [default: {DENOISING} if there are pairs to translate so, else 0]",
        minimum=0,
        maximum=1,
    )
    precision: Literal["auto", "bf16", "fp16", "fp32"] = option(
        "auto", help="Type of matrix products; auto takes bf16 where it is fast. fp16 needs a GPU."
    )

    def peak_rate(self, model: ModelConfig, fine_tuning: bool) -> float:
        if self.lr is not None:
            return self.lr
        if fine_tuning and _is_t5(model):
            return T5_RATE
        return RATE * (128 / model.width) ** 0.5 * (FINE_TUNING_SHARE if fine_tuning else 1)

    def smoothing(self, model: ModelConfig, fine_tuning: bool) -> float:
        default = 0 if fine_tuning and _is_t5(model) else LABEL_SMOOTHING
        return float(default if self.label_smoothing is None else self.label_smoothing)

    def dropout_at(self, epochs: float) -> float:
        return DROPOUT * _risen(epochs) if self.dropout is None else self.dropout

    def weight_decay_at(self, epochs: float, language_pairs: int) -> float:
        """Further pairs add updates to an epoch, which must not make it forget more."""
        default = WEIGHT_DECAY * _risen(epochs) / language_pairs
        return default if self.weight_decay is None else self.weight_decay

    def agreement_at(self, epochs: float) -> float:
        if not self.dropout_at(epochs):
            return 0.0  # The two passes would be the same.
        default = AGREEMENT if epochs >= AGREEMENT_EPOCHS else 0
        return float(default if self.agreement is None else self.agreement)


def _is_t5(model: ModelConfig) -> bool:
    return isinstance(model, TransformerConfig) and not model.scale_attention


def _risen(epochs: float) -> float:
    return min(1, epochs / RISING_EPOCHS)
