"""Where a run stands in its budget, and what follows: the rate, validations, saves and the end."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from nmtkit.config.training import Budget, TrainingConfig
from nmtkit.data.batches import Position

# The warm-up ends at whichever comes first.
WARMUP_UPDATES = 200
WARMUP_SHARE = 0.05
# The last share of the budget, over which the rate falls to zero.
DECAY_SHARE = 0.6
# An early stop lets the rate fall over this share of the updates made until then.
WIND_DOWN_SHARE = 0.2
# Validations are this many updates apart, or this share of the updates so far if that is more.
VALIDATION_UPDATES = 200
VALIDATION_SPACING = 0.05
# The share of wall time that validations may take, and likewise saves.
PAUSE_SHARE = 0.02
SAVE_SECONDS = 180
ENTRY_SECONDS = 10
# Start-up counts against --max-time up to the larger of these.
STARTUP_SECONDS = 5
STARTUP_SHARE = 0.25
# Drawing the learning curve and leaving the process.
EXIT_SECONDS = 1.5

# Smaller changes in validation loss (nats a token) and BLEU do not count as progress.
LOSS_GAIN = 0.003
BLEU_GAIN = 0.1
# Greedy BLEU on a thousand lines wavers by about this share between equally good models.
BLEU_NOISE = 0.02
# A checkpoint with the lowest loss is best even if its BLEU trails by the larger of these.
BLEU_SLACK = 1.0
BLEU_SLACK_SHARE = 0.05

# The fields of `Progress` that training.json has under another name.
_STORED_AS = {"warmup_fraction": "warmth", "decaying": "falling"}


class ValidationScore(NamedTuple):
    """The result of one validation."""

    update: int
    loss: float
    bleu: float

    def replaces(
        self, best: "ValidationScore | None", peak: "ValidationScore", final: bool
    ) -> bool:
        """Whether this becomes the best checkpoint.

        It is compared with the run's `peak` too, or a series of small steps down could each win.
        """
        if best is None or (self.loss <= best.loss and self.bleu >= best.bleu):
            return True
        lowest, highest = min(best.loss, peak.loss), max(best.bleu, peak.bleu)
        if self.loss <= lowest:
            return self.bleu >= highest - max(BLEU_SLACK, BLEU_SLACK_SHARE * highest)
        return self.bleu > highest - (BLEU_NOISE * highest if final else 0)


@dataclass
class Progress:
    """All that the training loop needs, besides the learner's state, to resume exactly."""

    updates: int = 0
    position: Position = field(default_factory=Position)  # Of the next batch.
    epochs: float = 0
    seconds: float = 0
    startup_seconds: float = 0  # Until the first update was done: imports and compilation.
    pause_seconds: float = 0  # What the latest validation and its save took.
    warmup_fraction: float = 0
    decaying: bool = False  # Whether the rate has begun to fall.
    wind_down: tuple[int, int] | None = None  # The updates between which an early stop decays.
    finished: bool = False
    validation_lines: int = 0  # Fixed by the first validation, so that scores compare.
    validated_at: int = 0
    peak: ValidationScore | None = None  # The lowest loss and the highest BLEU so far.
    stale_validations: int = 0
    best: ValidationScore | None = None

    def add_validation(self, score: ValidationScore) -> None:
        peak = self.peak or ValidationScore(0, math.inf, 0)
        if score.loss < peak.loss - LOSS_GAIN or score.bleu > peak.bleu + BLEU_GAIN:
            self.stale_validations = 0
            self.peak = ValidationScore(
                score.update, min(score.loss, peak.loss), max(score.bleu, peak.bleu)
            )
        else:
            self.stale_validations += 1
        self.validated_at = score.update
        if score.replaces(self.best, peak, self.finished):
            self.best = score

    def to_json(self) -> dict[str, Any]:
        return {_STORED_AS.get(name, name): value for name, value in vars(self).items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        names = {key: name for name, key in _STORED_AS.items()}
        values = {names.get(key, key): value for key, value in stored.items()}
        # JSON has turned these tuples into lists.
        kinds = {"position": Position, "peak": ValidationScore, "best": ValidationScore}
        values |= {name: kind(*values[name]) for name, kind in kinds.items() if values[name]}
        return cls(**values)


@dataclass(frozen=True)
class Schedule:
    budget: Budget
    config: TrainingConfig

    def spent(self, progress: Progress) -> float:
        """The share of the budget that is used: 1 or more at the end, always 0 with no limit."""
        budget, shares = self.budget, [0.0]
        if budget.max_update:
            shares.append(progress.updates / budget.max_update)
        if budget.max_epoch:
            shares.append(progress.epochs / budget.max_epoch)
        if budget.max_seconds and progress.updates:
            pauses = 2 if self.config.average_checkpoints else 1
            closing = pauses * progress.pause_seconds + EXIT_SECONDS
            room = budget.max_seconds - self.counted_startup(progress) - closing
            shares.append((progress.seconds - progress.startup_seconds) / room if room > 0 else 1)
        return max(shares)

    def counted_startup(self, progress: Progress) -> float:
        """The start-up time that counts against --max-time.

        It is capped, or compiling the kernels after installation could use up a short run.
        """
        most = max(STARTUP_SECONDS, STARTUP_SHARE * (self.budget.max_seconds or math.inf))
        return min(progress.startup_seconds, most)

    def warmup_fraction(self, progress: Progress) -> float:
        """The share of the warm-up done at the next update. A larger budget never lowers it."""
        if (updates := self.config.warmup_updates) is not None:
            return min(1, (progress.updates + 1) / max(updates, 1))
        by_updates = (progress.updates + 1) / WARMUP_UPDATES
        return min(
            1, max(progress.warmup_fraction, by_updates, self.spent(progress) / WARMUP_SHARE)
        )

    def decay(self, progress: Progress) -> float:
        """1 until the rate begins to fall, and 0 at the end of the run."""
        share = min(1, (1 - self.spent(progress)) / DECAY_SHARE)
        if progress.wind_down:
            first, last = progress.wind_down
            share *= (last - progress.updates) / (last - first)
        return max(0, share)

    def both_directions(self, progress: Progress, until_share: float) -> bool:
        """Whether to train on reversed pairs too: after the first epoch, early in the budget."""
        early = self.budget.limited and self.spent(progress) < until_share
        return early and progress.epochs >= 1

    def wind_down(self, progress: Progress) -> tuple[int, int] | None:
        """The first and last update of the final decay, if patience has just run out."""
        limit = self.budget.effective_patience
        if progress.wind_down or not limit or progress.stale_validations < limit:
            return None
        return progress.updates, progress.updates + 1 + int(WIND_DOWN_SHARE * progress.updates)

    def validation_due(self, progress: Progress, seconds_since: float) -> bool:
        if interval := self.config.validate_interval_updates:
            return progress.updates % interval == 0
        interval = max(VALIDATION_UPDATES, int(VALIDATION_SPACING * progress.updates))
        # Where validations decide when to stop, the clock must not decide when they happen.
        cheap = (
            self.budget.effective_patience or progress.pause_seconds <= PAUSE_SHARE * seconds_since
        )
        return bool(cheap) and progress.updates - progress.validated_at >= interval

    def save_due(self, progress: Progress, seconds_since: float, save_seconds: float) -> bool:
        interval = self.config.save_interval_updates
        if interval and progress.updates % interval == 0:
            return True
        return seconds_since >= max(SAVE_SECONDS, save_seconds / PAUSE_SHARE)

    def entry_due(self, progress: Progress, seconds_since: float) -> bool:
        return progress.updates % self.config.log_interval == 0 or seconds_since > ENTRY_SECONDS

    def shortens(self, earlier: Budget, progress: Progress) -> bool:
        """Whether this budget would have ended sooner the run that `earlier` has ended."""
        limit, earlier_limit = (
            self.budget.effective_patience or math.inf,
            earlier.effective_patience or 0,
        )
        if progress.wind_down and limit < earlier_limit:
            return True
        return self.spent(progress) > max(1, Schedule(earlier, self.config).spent(progress))

    def extends(self, earlier: Budget, progress: Progress) -> bool:
        """Whether this budget is larger than the one under which `progress` was made."""
        spent = self.spent(progress)
        if spent >= 1:
            return False
        if not progress.wind_down:
            return spent < Schedule(earlier, self.config).spent(progress)
        limit, earlier_limit = self.budget.effective_patience, earlier.effective_patience or 0
        return limit is None or limit > earlier_limit
