"""What the first rank does between updates: keep time, report, validate and save."""

import logging
import math
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

from nmtkit.distributed import SHUTDOWN_VARIABLE, shutdown_seconds
from nmtkit.errors import NmtkitError
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.train.metrics_log import Entry, MetricsLog
from nmtkit.train.progress import RunRecord, ValidationScore
from nmtkit.train.run_folder import CURVES_FILE, METRICS_FILE, RunFolder
from nmtkit.train.schedule import Schedule
from nmtkit.train.signals import Signals
from nmtkit.train.updates import Outcome, Updater, diverged
from nmtkit.train.validation import FIRST_SET, Interrupted, Validation

notices = logging.getLogger(__name__)

ENTRY_SECONDS = 10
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


class Trainer:
    def __init__(
        self,
        updater: Updater,
        schedule: Schedule,
        record: RunRecord,
        display: Display,
        started: float,
        signals: Signals,
    ) -> None:
        self.updater, self.schedule, self.display = updater, schedule, display
        self.record, self.progress, self.signals = record, record.progress, signals
        self.config, self.folder = schedule.config, RunFolder(schedule.config.save_dir)
        self.origin = started - self.progress.seconds
        # The last validation is always completed: no later one would choose the best.
        self.validation = Validation.of(
            updater.task,
            updater.ranks,
            lambda: bool(signals.received) and not self.progress.finished,
        )
        if not (self.validation or schedule.budget.limited):
            raise NmtkitError(
                f"{updater.task.data.path} has no validation pairs to tell when to stop. Give "
                "--max-time, --max-update or --max-epoch."
            )
        if self.validation:
            record.settings.bleu_signatures = self.validation.signatures()
            for name, signature in record.settings.bleu_signatures.items():
                notices.info(f"Validating on {name} by greedy {signature}")
            # Kernels are compiled now, so that the first validation shows what one costs.
            self.validation.bleu(replace(updater.task.model, weights=updater.learner.weights()), 1)
        now = self.clock()
        self.journal = MetricsLog(
            self.folder.path / METRICS_FILE, self.progress, self.config.tensorboard_logdir
        )
        self.update_time = self.save_time = self.validation_time = self.drawing_time = now
        self.save_seconds = self.top_speed = 0.0
        self.saved_update, self.has_validated = 0, False
        display.begin(self.journal.earlier)
        self._show("starting")

    def clock(self) -> float:
        """Seconds since the run began, over all its restarts."""
        self.progress.seconds = time.monotonic() - self.origin
        return self.progress.seconds

    def after_update(self, outcome: Outcome, stopping: bool) -> None:
        progress, now = self.progress, self.clock()
        self.journal.count(outcome)
        self.top_speed = max(self.top_speed, outcome.tokens / (now - self.update_time))
        self.update_time = now
        if progress.updates == 1:
            self._note_startup()
        progress.finished = self.schedule.decay(progress) == 0
        if progress.finished or (not stopping and self._validation_due()):
            self._validate_and_save()
        elif stopping or self._save_due():
            self._log(self.journal.summary(progress))
            self._save(self._model())
        elif self._entry_due():
            self._log(self.journal.summary(progress))
        stopped = stopping or self.signals.received
        if progress.finished or stopped or now > self.drawing_time + DRAWING_SECONDS:
            self.display.draw(self.folder.path / CURVES_FILE)
            self.drawing_time = now
        self.clock()
        self._show("training")

    def _note_startup(self) -> None:
        seconds = self.progress.startup_seconds = self.progress.seconds
        if (extra := seconds - self.schedule.counted_startup(self.progress)) >= 1:
            notices.info(
                f"Starting took {seconds:.0f} s (kernels are compiled at their first use), so this "
                f"run will end {extra:.0f} s after --max-time."
            )

    @property
    def _turning(self) -> bool:
        """Whether the next update is the first at a falling rate."""
        if self.progress.falling:
            return False
        return bool(self.progress.wind_down) or self.schedule.decay(self.progress) < 1

    def _validation_due(self) -> bool:
        since = self.progress.seconds - self.validation_time
        return self._turning or self.schedule.validation_due(self.progress, since)

    def _save_due(self) -> bool:
        since = self.progress.seconds - self.save_time
        return self.schedule.save_due(self.progress, since, self.save_seconds)

    def _entry_due(self) -> bool:
        since = self.progress.seconds - self.journal.time
        return self.progress.updates % self.config.log_interval == 0 or since > ENTRY_SECONDS

    def _validate_and_save(self) -> None:
        progress, began, model = self.progress, self.clock(), self._model()
        entry, earlier_best = self.journal.summary(progress), progress.best
        if self.validation:
            with suppress(Interrupted):
                entry |= self._validate(self.validation, model)
        self._log(entry)
        if not progress.finished and (span := self.schedule.wind_down(progress)):
            progress.wind_down = span
            notices.info(f"Validation has stopped improving. Winding down to update {span[1]:,}.")
        self._save(model, is_best=progress.best is not earlier_best)
        self.validation_time = self.clock()
        progress.pause_seconds = self.validation_time - began

    def _validate(self, validation: Validation, model: Checkpoint) -> Entry:
        self._show("validating")
        progress, updater = self.progress, self.updater
        if not progress.validation_lines:
            max_seconds = self.schedule.budget.max_seconds
            progress.validation_lines = validation.affordable_lines(self.top_speed, max_seconds)
        lines, max_tokens = progress.validation_lines, updater.batches.max_tokens // updater.parts
        if not self.has_validated:
            self.has_validated = True
            validation.announce_sampling(lines)
        entry: Entry = {}
        scores = {}
        for name in validation.sets:
            loss = validation.loss(updater.learner, lines, max_tokens, name)
            if not math.isfinite(loss):
                raise diverged("the validation loss was not finite", progress.updates)
            bleu, by_pair = validation.bleu(model, lines, name)
            scores[name] = ValidationScore(progress.updates, loss, bleu)
            entry |= {f"{name}_loss": round(loss, 4), f"{name}_bleu": round(bleu, 2)}
            if len(by_pair) > 1:
                entry |= {f"{name}_bleu_{pair}": round(own, 2) for pair, own in by_pair.items()}
        progress.note(scores[FIRST_SET])
        return entry

    def _model(self) -> Checkpoint:
        self.updater.check_weights(self.progress)
        return replace(self.updater.task.model, weights=self.updater.learner.weights())

    def _save(self, model: Checkpoint, is_best: bool = False) -> None:
        self._show("saving")
        record, turning, name = self.record, self._turning, self.folder.next_name()
        keep = max(self.config.keep_checkpoints, self.config.average_checkpoints or 0)
        record.recent = [*record.recent, name][-keep:]
        if is_best:
            record.best = name
        if turning:
            record.before_decay, self.progress.falling = name, True
        began = self.clock()
        self.folder.save(model, self.updater.learner.state(), record)
        self.save_time = self.clock()
        earlier, self.save_seconds = self.save_seconds, self.save_time - began
        self.saved_update = self.progress.updates
        if (limit := shutdown_seconds()) and self.save_seconds > limit / 2 >= earlier:
            notices.info(
                f"Saving takes {self.save_seconds:.0f} s, and torchrun allows {limit} s after "
                f"a signal. Start it with {SHUTDOWN_VARIABLE}={4 * self.save_seconds:.0f} or more."
            )

    def _log(self, entry: Entry) -> None:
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
