"""Where a run stands: all that the loop needs, beside the learner, to go on exactly."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from nmtkit.checksums import is_intact
from nmtkit.config.training import Budget
from nmtkit.data.batches import Position
from nmtkit.errors import NmtkitError
from nmtkit.models.loading import RECORD_FILE
from nmtkit.train.settings import SETTINGS_FILE, RunSettings

FORMAT_VERSION = 1

# Smaller changes in validation loss (nats a token) and BLEU do not count as progress.
LOSS_GAIN = 0.003
BLEU_GAIN = 0.1
# Greedy BLEU on a thousand lines wavers by about this share between equally good models.
BLEU_NOISE = 0.02
# The lowest loss so far outweighs a BLEU that is below the highest by the larger of these.
BLEU_SLACK = 1.0
BLEU_SLACK_SHARE = 0.05


class ValidationScore(NamedTuple):
    """The result of one validation."""

    update: int
    loss: float
    bleu: float

    def replaces(
        self, best: "ValidationScore | None", peak: "ValidationScore", final: bool
    ) -> bool:
        """Judged against the run's `peak` too: by `best` alone, small steps down would add up."""
        if best is None or (self.loss <= best.loss and self.bleu >= best.bleu):
            return True
        lowest, highest = min(best.loss, peak.loss), max(best.bleu, peak.bleu)
        if self.loss <= lowest:
            return self.bleu >= highest - max(BLEU_SLACK, BLEU_SLACK_SHARE * highest)
        return self.bleu > highest - (BLEU_NOISE * highest if final else 0)


@dataclass
class Progress:
    updates: int = 0
    position: Position = field(default_factory=Position)  # Of the next batch.
    epochs: float = 0
    seconds: float = 0
    startup_seconds: float = 0  # Until the first update was done: imports and compilation.
    pause_seconds: float = 0  # What the latest validation and its save took.
    warmth: float = 0  # The share of the warm-up that is done.
    falling: bool = False  # Whether the rate has begun its fall.
    wind_down: tuple[int, int] | None = None  # The updates between which an early stop decays.
    finished: bool = False
    validation_lines: int = 0  # Fixed by the first validation, so that scores compare.
    validated_at: int = 0
    peak: ValidationScore | None = None  # The lowest loss and the highest BLEU so far.
    stale_validations: int = 0
    best: ValidationScore | None = None

    def note(self, score: ValidationScore) -> None:
        """Take in a validation."""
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

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        """The inverse of `vars` after JSON, which turns tuples into lists."""
        kinds = {"position": Position, "peak": ValidationScore, "best": ValidationScore}
        tuples: dict[str, Any] = {
            name: kind(*values[name]) for name, kind in kinds.items() if values[name]
        }
        return cls(**values | tuples)


@dataclass
class RunRecord:
    """What a checkpoint knows of its run."""

    data_fingerprint: str
    fine_tuned_from: str | None
    budget: Budget
    progress: Progress = field(default_factory=Progress)
    recent: list[str] = field(default_factory=list)  # Checkpoints, ending with this one.
    best: str | None = None
    before_decay: str | None = None
    settings: RunSettings = field(default_factory=RunSettings)  # Empty in a run of nmtkit 0.3.

    @property
    def needed(self) -> set[str]:
        return {name for name in (*self.recent, self.best, self.before_decay) if name}

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION} | asdict(self)

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        if (version := values.pop("format_version")) > FORMAT_VERSION:
            raise NmtkitError(
                f"This run has format {version}, and this nmtkit resumes up to {FORMAT_VERSION}. "
                "Upgrade nmtkit."
            )
        values["budget"] = Budget.from_mapping(values["budget"])
        values["progress"] = Progress.from_json(values["progress"])
        values["settings"] = RunSettings(**values["settings"])
        return cls(**values)

    def write(self, folder: Path) -> None:
        """The settings have a file of their own, since nmtkit 0.3 refuses keys that it lacks."""
        record = self.to_json()
        for name, content in (SETTINGS_FILE, record.pop("settings")), (RECORD_FILE, record):
            (folder / name).write_text(json.dumps(content, indent=2) + "\n")

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None if the folder has no record, or a damaged one."""
        record, settings = folder / RECORD_FILE, folder / SETTINGS_FILE
        if not is_intact(record) or (settings.exists() and not is_intact(settings)):
            return None
        stored = json.loads(settings.read_bytes()) if settings.exists() else {}
        return cls.from_json(json.loads(record.read_bytes()) | {"settings": stored})
