"""What to train, for how long, and what to keep of it."""

import re
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nmtkit.config.families import PRESETS
from nmtkit.config.recurrent import Cell, Score, Window
from nmtkit.config.runtime import DeviceConfig
from nmtkit.config.schema import Settings, option
from nmtkit.errors import NmtkitError

DEFAULT_PRESET = "transformer-tiny"
DEFAULT_CAPTIONER = "show-attend-tell"
DEFAULT_PATIENCE = 5
CPU_BATCH_TOKENS = 2048
CUDA_BATCH_TOKENS = 8192
SECONDS_IN = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


def parse_duration(flag: str, text: str) -> float:
    """Seconds in `90`, `90s`, `1.5h` or `1h30m`."""
    part = r"(\d+(?:\.\d+)?)([dhms])"
    spelled = f"{text}s" if text.replace(".", "").isdigit() else text
    seconds = sum(float(count) * SECONDS_IN[unit] for count, unit in re.findall(part, spelled))
    if not (seconds and re.fullmatch(f"({part})+", spelled)):
        raise NmtkitError(f"{flag} must be a time such as 90s, 10m or 1h30m, not {text!r}.")
    return seconds


@dataclass(frozen=True, kw_only=True)
class ModelChoice(Settings):
    arch: str | None = option(
        None,
        help=f"{', '.join(PRESETS)}.  "
        f"[default: {DEFAULT_PRESET}; {DEFAULT_CAPTIONER} for captions]",
    )
    encoder_layers: int | None = option(None, help="Replace the preset's encoder depth.")
    decoder_layers: int | None = option(None, help="Replace the preset's decoder depth.")
    width: int | None = option(None, help="Replace the preset's model width.")
    feed_forward_width: int | None = option(None, help="Replace the preset's feed-forward width.")
    heads: int | None = option(None, help="Replace the preset's number of attention heads.")
    cell: Cell | None = option(None, help="Recurrent: replace the preset's kind of unit.")
    embedding_width: int | None = option(None, help="Recurrent: replace the embedding's size.")
    output_width: int | None = option(
        None, help="Recurrent: give the output layer weights of its own, with this many inputs."
    )
    bidirectional: bool | None = option(None, help="Recurrent: read the source both ways.")
    reverse_source: bool | None = option(None, help="Recurrent: read the source backwards.")
    attention_score: Score | None = option(None, help="Recurrent: replace the score function.")
    attention_window: Window | None = option(None, help="Recurrent: what attention considers.")
    input_feeding: bool | None = option(None, help="luong: feed each step the last one's output.")
    pool_picture: bool | None = option(
        None, help="Read a picture as one vector, not a grid.  [default: if it has text beside it]"
    )
    finetune_from_model: str | None = option(
        None, help="Start a new run from this model's weights: anything that `translate -m` takes."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.arch is not None and self.arch not in PRESETS:
            raise NmtkitError(f"--arch must be one of {', '.join(PRESETS)}, not {self.arch!r}.")

    @property
    def shape(self) -> dict[str, Any]:
        """The model's settings that were asked for, by preset or one by one."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        for name in "arch", "finetune_from_model":
            given.pop(name, None)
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
    def stale_limit(self) -> int | None:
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
