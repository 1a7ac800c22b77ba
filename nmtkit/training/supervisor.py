"""What the first rank does between updates: keep time, report, validate and save."""

import logging
import math
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from nmtkit.checkpoint import Checkpoint
from nmtkit.errors import NmtkitError
from nmtkit.training.journal import Entry, Journal
from nmtkit.training.progress import Record, Score
from nmtkit.training.run_folder import CURVES_FILE, METRICS_FILE, RunFolder
from nmtkit.training.schedule import Schedule
from nmtkit.training.updates import Outcome, Updater, diverged
from nmtkit.training.validation import Validation

notices = logging.getLogger(__name__)

ENTRY_SECONDS = 30
DRAWING_SECONDS = 600


class Status(NamedTuple):
    """A run at this moment, for a display."""

    activity: str
    updates: int
    epochs: float
    seconds: float
    spent: float | None  # The share of the budget, if there is one.
    seconds_left: float | None


class Display(Protocol):
    def begin(self, earlier: list[Entry]) -> None: ...

    def show(self, status: Status) -> None: ...

    def add(self, entry: Entry) -> None: ...

    def draw(self, path: Path) -> None:
        """Write a picture of the entries so far."""


class Supervisor:
    def __init__(
        self, updater: Updater, schedule: Schedule, record: Record, display: Display, started: float
    ) -> None:
        self.updater, self.schedule, self.display = updater, schedule, display
        self.record, self.progress = record, record.progress
        self.config, self.folder = schedule.config, RunFolder(schedule.config.save_dir)
        self.origin = started - self.progress.seconds
        self.validation = Validation.of(updater.task, updater.ranks, updater.batches.max_tokens)
        if not (self.validation or schedule.budget.limited):
            raise NmtkitError(
                f"{updater.task.data.path} has no validation pairs to tell when to stop. Give "
                "--max-time, --max-update or --max-epoch."
            )
        self.journal = Journal(
            self.folder.path / METRICS_FILE, self.progress.updates, self.config.tensorboard_logdir
        )
        self.outcomes: list[Outcome] = []
        self.entry_time = self.update_time = self.clock()
        self.save_time = self.validation_time = self.drawing_time = self.clock()
        self.save_seconds = self.best_speed = 0.0
        display.begin(self.journal.earlier)
        self._show("starting")

    def clock(self) -> float:
        """Seconds since the run began, over all its restarts."""
        self.progress.seconds = time.monotonic() - self.origin
        return self.progress.seconds

    def after_update(self, outcome: Outcome, stopping: bool) -> None:
        progress, schedule, now = self.progress, self.schedule, self.clock()
        self.outcomes.append(outcome)
        self.best_speed = max(self.best_speed, outcome.tokens / (now - self.update_time))
        self.update_time = now
        if progress.updates == 1:
            progress.startup_seconds = now
        # While updates fail, the weights are suspect and must not push good checkpoints out.
        sound = outcome.gradient_norm is not None
        decay = schedule.decay(progress)
        progress.finished = decay == 0
        turning = decay < 1 and not progress.falling
        due = sound and schedule.validation_due(progress, now - self.validation_time)
        if progress.finished or ((due or turning) and not stopping):
            self._pause()
        elif (
            stopping
            or turning
            or (sound and schedule.save_due(progress, now - self.save_time, self.save_seconds))
        ):
            self._log()
            self._save(self._model())
        elif (
            progress.updates % self.config.log_interval == 0
            or now > self.entry_time + ENTRY_SECONDS
        ):
            self._log()
        if progress.finished or stopping or now > self.drawing_time + DRAWING_SECONDS:
            self.display.draw(self.folder.path / CURVES_FILE)
            self.drawing_time = now
        self.clock()
        self._show("training")

    def _pause(self) -> None:
        """Validate, if there is data for it, and save."""
        progress, began, model = self.progress, self.clock(), self._model()
        entry, earlier_best = self._entry(), progress.best
        if self.validation:
            self._show("validating")
            progress.note(score := self._validate(self.validation, model))
            entry |= {"valid_loss": round(score.loss, 4), "valid_bleu": round(score.bleu, 2)}
        self._log(entry)
        if not progress.finished and (span := self.schedule.wind_down(progress)):
            progress.wind_down = span
            notices.info(
                f"Validation has stopped improving. Winding down until update {span[1]:,}."
            )
        progress.pause_seconds = self.clock() - began + self.save_seconds
        self._save(model, is_best=progress.best is not earlier_best)
        self.validation_time = self.clock()
        progress.pause_seconds = self.validation_time - began

    def _validate(self, validation: Validation, model: Checkpoint) -> Score:
        progress = self.progress
        progress.validation_lines = progress.validation_lines or validation.affordable_lines(
            self.best_speed, self.schedule.budget.max_seconds
        )
        loss = validation.loss(self.updater.learner, progress.validation_lines)
        if not math.isfinite(loss):
            raise diverged("the validation loss was not finite", progress.updates)
        return Score(progress.updates, loss, validation.bleu(model, progress.validation_lines))

    def _model(self) -> Checkpoint:
        weights = self.updater.learner.weights()
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise diverged("weights were not finite", self.progress.updates)
        return replace(self.updater.task.model, weights=weights)

    def _save(self, model: Checkpoint, is_best: bool = False) -> None:
        self._show("saving")
        progress, began, name = self.progress, self.clock(), self.folder.next_name()
        keep = max(self.config.keep_checkpoints, self.config.average_checkpoints or 0)
        record = replace(self.record, recent=(*self.record.recent, name)[-keep:])
        if is_best:
            record = replace(record, best=name)
        if not progress.falling and (progress.wind_down or self.schedule.decay(progress) < 1):
            progress.falling = True
            record = replace(record, before_decay=name)
        self.folder.save(model, self.updater.learner.state(), record)
        self.record, self.save_time = record, self.clock()
        self.save_seconds = self.save_time - began

    def _entry(self) -> Entry:
        """Sum up the updates since the last entry."""
        progress, outcomes, seconds = self.progress, self.outcomes, self.clock() - self.entry_time
        self.outcomes, self.entry_time = [], progress.seconds
        applied = [outcome for outcome in outcomes if outcome.gradient_norm is not None]
        tokens = sum(outcome.tokens for outcome in applied)
        return {
            "update": progress.updates,
            "epoch": round(progress.epochs, 3),
            "seconds": round(progress.seconds, 1),
            "loss": round(sum(each.loss for each in applied) / tokens, 4) if applied else None,
            "lr": float(f"{outcomes[-1].rate:.4g}"),
            "gradient_norm": round(applied[-1].gradient_norm or 0, 4) if applied else None,
            "skipped": len(outcomes) - len(applied),
            "tokens_per_second": round(sum(each.tokens for each in outcomes) / seconds, 1),
        }

    def _log(self, entry: Entry | None = None) -> None:
        entry = entry or self._entry()
        self.journal.add(entry)
        self.display.add(entry)

    def _show(self, activity: str) -> None:
        progress = self.progress
        spent = min(1, self.schedule.spent(progress)) if self.schedule.budget.limited else None
        if progress.wind_down:
            spent = max(spent or 0, progress.updates / progress.wind_down[1])
        trained = progress.seconds - progress.startup_seconds
        left = trained * (1 - spent) / spent if spent else None
        self.display.show(
            Status(activity, progress.updates, progress.epochs, progress.seconds, spent, left)
        )
