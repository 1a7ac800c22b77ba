"""What to train, how and for how long, and what to keep of it.

Pairs seen for the first time cannot be overfitted, so by default regularization grows with the
number of passes over the data. One recipe then suits small and large corpora, under any budget.
"""

import math
import re
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from nmtkit.config.models import FAMILIES, PRESETS, EncoderDecoder, ModelConfig, TransformerConfig
from nmtkit.config.runtime import DeviceConfig
from nmtkit.config.schema import Settings, option
from nmtkit.errors import NmtkitError

# The peak rate at width 128. It falls with the root of the width.
RATE = 0.006
FINE_TUNING_SHARE = 0.05
LABEL_SMOOTHING = 0.1
# T5's weights are several times the usual size. It was trained without label smoothing, so with
# smoothing a short run would be spent on flattening its predictions.
T5_RATE = 0.001
# The most that a recurrent model's matrices may amplify. It has no normalization, so beyond this
# its gradients explode, and Muon makes the matrices grow whatever the learning rate.
RECURRENT_GAIN = 3.0
# Dropout and weight decay rise to these values over this many epochs.
DROPOUT = 0.12
WEIGHT_DECAY = 0.25
RISING_EPOCHS = 8
# R-Drop (two dropout passes trained to agree) doubles the cost of a batch, so it starts only when
# further epochs gain little.
AGREEMENT = 4.0
AGREEMENT_EPOCHS = 10
BOTH_DIRECTIONS = 0.3
SAMPLING_TEMPERATURE = 2.0
DENOISING = 0.1

DEFAULT_PRESET = "transformer-tiny"
DEFAULT_CAPTIONER = "show-attend-tell"
DEFAULT_PATIENCE = 5
CPU_BATCH_TOKENS = 2048
CUDA_BATCH_TOKENS = 8192
SECONDS_IN = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
# The options of the models that `train` has flags for.
SHAPE_OPTIONS = (
    *("encoder_layers", "decoder_layers", "width", "feed_forward_width", "heads", "cell"),
    *("embedding_width", "output_width", "bidirectional", "reverse_source", "attention_score"),
    *("attention_window", "input_feeding", "pool_picture"),
)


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
        return DROPOUT * _ramp(epochs) if self.dropout is None else self.dropout

    def weight_decay_at(self, epochs: float, language_pairs: int) -> float:
        """The default is divided among language pairs, since each adds updates to an epoch."""
        default = WEIGHT_DECAY * _ramp(epochs) / language_pairs
        return default if self.weight_decay is None else self.weight_decay

    def agreement_at(self, epochs: float) -> float:
        if not self.dropout_at(epochs):
            return 0.0  # The two passes would be the same.
        default = AGREEMENT if epochs >= AGREEMENT_EPOCHS else 0
        return float(default if self.agreement is None else self.agreement)


def _is_t5(model: ModelConfig) -> bool:
    return isinstance(model, TransformerConfig) and not model.scale_attention


def _ramp(epochs: float) -> float:
    return min(1, epochs / RISING_EPOCHS)


def parse_duration(flag: str, text: str) -> float:
    """Seconds in `90`, `90s`, `1.5h` or `1h30m`."""
    part = r"(\d+(?:\.\d+)?)([dhms])"
    spelled = f"{text}s" if text.replace(".", "").isdigit() else text
    seconds = sum(float(count) * SECONDS_IN[unit] for count, unit in re.findall(part, spelled))
    if not (seconds and re.fullmatch(f"({part})+", spelled)):
        raise NmtkitError(f"{flag} must be a time such as 90s, 10m or 1h30m, not {text!r}.")
    return seconds


def _with_shape_options[Group: Settings](cls: type[Group]) -> type[Group]:
    """Add a field for each of SHAPE_OPTIONS, with the type and help that the families give it."""
    declared = [(family, each) for family, config in FAMILIES.items() for each in fields(config)]
    for name in SHAPE_OPTIONS:
        found = {family: each for family, each in declared if each.name == name}
        first: Any = next(iter(found.values()))
        text = first.metadata["help"]
        if name not in EncoderDecoder.__dataclass_fields__:
            text = " ".join(f"{key.title()}: {own.metadata['help']}" for key, own in found.items())
        cls.__annotations__[name] = first.type | None
        setattr(cls, name, option(None, help=text))
    return cls


@dataclass(frozen=True, kw_only=True)
@_with_shape_options
class ModelChoice(Settings):
    finetune_from_model: str | None = option(
        None, help="Start a new run from this model's weights: anything that `translate -m` takes."
    )
    arch: str | None = option(
        None,
        help=f"A preset, whose settings the next flags replace: {', '.join(PRESETS)}.  "
        f"[default: {DEFAULT_PRESET}; {DEFAULT_CAPTIONER} for captions]",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.arch is not None and self.arch not in PRESETS:
            raise NmtkitError(f"--arch must be one of {', '.join(PRESETS)}, not {self.arch!r}.")

    @property
    def shape(self) -> dict[str, Any]:
        """The model's settings that were asked for, by preset or one by one."""
        given = {key: value for key in SHAPE_OPTIONS if (value := getattr(self, key)) is not None}
        return (PRESETS[self.arch] if self.arch else {}) | given


@dataclass(frozen=True, kw_only=True)
class Budget(Settings):
    """The first limit to be reached ends the run. All count across restarts."""

    max_time: str | None = option(None, help="Wall time for the whole run, such as 10m or 1h30m.")
    max_update: int | None = option(None, help="Updates for the whole run.", minimum=1)
    max_epoch: int | None = option(None, help="Passes over the data.", minimum=1)
    patience: int | None = option(
        None,
        help="Wind down after this many validations without progress.  "
        f"[default: {DEFAULT_PATIENCE} with no other limit, else never]",
        minimum=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.max_seconds  # noqa: B018 (refuses a malformed time now)

    @cached_property
    def max_seconds(self) -> float | None:
        return None if self.max_time is None else parse_duration("--max-time", self.max_time)

    @property
    def limited(self) -> bool:
        return bool(self.max_time or self.max_update or self.max_epoch)

    @property
    def effective_patience(self) -> int | None:
        return self.patience or (None if self.limited else DEFAULT_PATIENCE)


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(DeviceConfig):
    warmup_updates: int | None = option(
        None, help="Updates over which the rate rises.  [default: fits the budget]", minimum=0
    )
    max_tokens: int | None = option(
        None,
        help="Tokens in a batch on its longer side, padding counted.  "
        f"[default: {CPU_BATCH_TOKENS} on a CPU, {CUDA_BATCH_TOKENS} on a GPU]",
        minimum=1,
    )
    update_freq: int = option(1, help="Batches that each rank sums for an update.", minimum=1)
    seed: int = option(1, help="Seed of weights, batches and dropout.", minimum=0)
    save_dir: Path = option(Path("checkpoints"), help="The run folder.")
    restart_if_changed: bool = option(
        False,
        help="If SAVE-DIR holds a run with other settings, budget or data, move that to "
        "SAVE-DIR/earlier-N and start again.",
    )
    save_interval_updates: int | None = option(
        None, help="Also save every N updates.  [default: every few minutes]", minimum=1
    )
    validate_interval_updates: int | None = option(
        None, help="Validate every N updates.  [default: as often as is cheap]", minimum=1
    )
    keep_checkpoints: int = option(2, help="How many of the latest checkpoints to keep.", minimum=1)
    average_checkpoints: int | None = option(
        None, help="At the end, average the last N checkpoints into SAVE-DIR/average.", minimum=2
    )
    log_interval: int = option(100, help="Most updates between lines of metrics.jsonl.", minimum=1)
    tensorboard_logdir: Path | None = option(None, help="Also write metrics for TensorBoard here.")
    rank_timeout: int = option(
        600, help="Under torchrun, seconds to wait for another rank before stopping.", minimum=1
    )

    def batch_tokens(self, device: str) -> int:
        return self.max_tokens or (CPU_BATCH_TOKENS if device == "cpu" else CUDA_BATCH_TOKENS)
