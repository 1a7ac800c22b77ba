"""`nmtkit train`: sets a run up, loops over its updates, and validates and saves between them."""

import logging
import math
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from statistics import fmean

from nmtkit.data.batches import Batches, training_shares
from nmtkit.data.manifest import DataFolder
from nmtkit.distributed import SHUTDOWN_VARIABLE, Ranks, joined, shutdown_seconds
from nmtkit.errors import NmtkitError
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.train.initialization import initial_model
from nmtkit.train.learner import Learner
from nmtkit.train.reporting import (
    Entry,
    MetricsLog,
    PlainDisplay,
    Status,
    draw_curves,
    training_display,
)
from nmtkit.train.resuming import data_path, starting_record
from nmtkit.train.run_folder import CURVES_FILE, METRICS_FILE, RunFolder, RunRecord
from nmtkit.train.schedule import Progress, Schedule, ValidationScore
from nmtkit.train.settings import RunRequest
from nmtkit.train.task import TrainingTask
from nmtkit.train.updates import Updater, UpdateResult, diverged
from nmtkit.train.validation import FIRST_SET, Interrupted, Validation

logger = logging.getLogger(__name__)

DRAWING_SECONDS = 600


def train(request: RunRequest, started: float) -> int:
    """Start or resume a run. Returns the number of the signal that interrupted it, or 0.

    `started` is the `time.monotonic` from which this process counts against the budget.
    """
    data, folder = DataFolder.open(data_path(request)), RunFolder(request.config.save_dir)
    initial = cache(partial(initial_model, data, request.choice))
    with joined(request.config, request.config.rank_timeout) as ranks, ExitStack() as stack:
        found = None
        if ranks.leads:
            stack.enter_context(folder.locked())
            found = starting_record(request, data, ranks, initial).to_json()
        record = RunRecord.from_json(ranks.from_leader(found))
        if record.data_fingerprint != data.fingerprint:
            raise NmtkitError(f"Rank {ranks.index} has other data in {data.path} than rank 0.")
        request = request.with_values(record.settings.values)
        if record.progress.finished:
            logger.info("This run has spent its budget. A larger one would continue it.")
        else:
            updater = _build_updater(request, data, ranks, record, initial)
            initial.cache_clear()  # The learner has its own copy of the weights.
            if interruption := _run_updates(request, updater, record, started):
                updates = record.progress.updates
                logger.info(f"Saved at update {updates:,}. The same command goes on from there.")
                return interruption
            del updater  # Averaging needs room for models of its own.
        if ranks.leads:
            _finish(folder, record, data, ranks, request.config.average_checkpoints)
        return 0


def _build_updater(
    request: RunRequest,
    data: DataFolder,
    ranks: Ranks,
    record: RunRecord,
    initial: Callable[[], Checkpoint],
) -> Updater:
    config, recipe, folder = request.config, request.recipe, RunFolder(request.config.save_dir)
    model = folder.model(record.recent[-1]) if record.recent else initial()
    task = TrainingTask(data, replace(model, weights={}))
    learner = Learner(
        model.config,
        model.weights if record.fine_tuned_from else {},  # This is how it tells a new model.
        recipe,
        ranks.device,
        ranks.threads,
        seed=config.seed,
        language_pairs=len(data.pairs),
    )
    batches = Batches(
        data.corpora,
        config.batch_tokens(ranks.device),
        task.max_length,
        config.seed,
        # All ranks must cut the same batches, even if one has fallen back to plain torch.
        padded=any(ranks.sums(not learner.backend.mixes_lengths)),
        temperature=recipe.sampling_temperature,
        denoising=recipe.denoising or 0,
    )
    task = task.with_source_limit(batches.pool(0, 0))
    if record.recent:
        learner.restore(folder.learner_state(record.recent[-1]))
    return Updater(task, batches, learner, ranks, config)


def _run_updates(request: RunRequest, updater: Updater, record: RunRecord, started: float) -> int:
    """Train to the end and return 0, or until a signal has been obeyed and return its number."""
    ranks, progress, interruption, trainer = updater.ranks, record.progress, 0, None
    schedule = Schedule(request.budget, request.config)
    with DeferredSignals() as signals, training_display() as display:
        if ranks.leads:
            logger.info(_describe_run(updater))
            trainer = Trainer(updater, schedule, record, display, started, signals)
        while True:
            if ranks.count > 1:  # Also keeps the others from leaving while the first one saves.
                agreed, interruption = ranks.from_leader([progress.to_json(), interruption])
                progress = progress if trainer else Progress.from_json(agreed)
            if progress.finished or interruption:
                return 0 if progress.finished else interruption
            progress.warmup_fraction = schedule.warmup_fraction(progress)
            rate_share = progress.warmup_fraction * schedule.decay(progress)
            swapping = schedule.both_directions(progress, request.recipe.both_directions or 0)
            result = updater.update(progress, rate_share, swapping)
            # Not earlier: the first update may compile for long, and there is nothing to lose yet.
            signals.defer()
            interruption = ranks.highest(signals.received)
            if trainer:
                trainer.after_update(result, stopping=bool(interruption))
                if trainer.saved_update == progress.updates:  # A second save might be too late.
                    interruption = interruption or signals.received


def _finish(
    folder: RunFolder, record: RunRecord, data: DataFolder, ranks: Ranks, average: int | None
) -> None:
    """Name the best checkpoint, and make the mean of the last `average` if that is asked for."""
    best = record.progress.best
    scores = f" (update {best.update:,}, validation BLEU {best.bleu:.1f})" if best else ""
    logger.info(f"The model is {folder.path / 'best'}{scores}.")
    if not average:
        return
    names, scores = record.recent[-average:], ""
    model = folder.save_average(names)
    if (validation := Validation(TrainingTask(data, model), ranks)).sets:
        by_pair = validation.bleu(model, record.progress.validation_lines)
        scores = f" (validation BLEU {fmean(by_pair.values()):.1f})"
    logger.info(f"The average of {', '.join(names)} is {folder.path / 'average'}{scores}.")


def _describe_run(updater: Updater) -> str:
    data, shape = updater.task.data, updater.task.model.config
    ranks, learner = updater.ranks, updater.learner
    sizes = " + ".join(f"{len(each.splits['train']):,}" for each in data.corpora)
    shares = dict.fromkeys(data.pairs, 0.0)
    corpora = updater.batches.corpora  # Their weights follow the temperature already.
    for corpus, share in zip(corpora, training_shares(corpora, 1), strict=True):
        shares[corpus.languages] += share
    several = len(shares) > 1
    names = ("-".join(pair) + f" ({share:.0%})" * several for pair, share in shares.items())
    place = f"{ranks.device}, {learner.backend.precision}"
    if ranks.count > 1:
        place += f", {ranks.count} ranks"
    if ranks.device == "cpu" and ranks.threads > 1:
        place += f", {ranks.threads} threads"
    return (
        f"Training {', '.join(names)} on {sizes} "
        f"pairs ({place}).\nThe model has {shape.encoder_layers}+{shape.decoder_layers} layers of "
        f"width {shape.width} and {len(learner.gradient) / 1e6:.1f}M parameters."
    )


class DeferredSignals(ExitStack):
    """Holds back SIGINT and SIGTERM, so that a run can save first.

    A repeat does not cut the save short, since schedulers and torchrun each pass a signal on.
    """

    received = 0
    deferring = False

    def defer(self) -> None:
        if not self.deferring:
            self.deferring = True
            for number in (signal.SIGINT, signal.SIGTERM):
                self.callback(signal.signal, number, signal.signal(number, self._receive))

    def _receive(self, number: int, _: object) -> None:
        self.received = number


class Trainer:
    """What the first rank does between updates: keep time, report, validate and save."""

    def __init__(
        self,
        updater: Updater,
        schedule: Schedule,
        record: RunRecord,
        display: PlainDisplay,
        started: float,
        signals: DeferredSignals,
    ) -> None:
        self.updater, self.schedule, self.display = updater, schedule, display
        self.record, self.progress, self.signals = record, record.progress, signals
        self.config, self.folder = schedule.config, RunFolder(schedule.config.save_dir)
        self.start_time = started - self.progress.seconds
        # The last validation is always completed: no later one would choose the best.
        self.validation = Validation(
            updater.task,
            updater.ranks,
            lambda: bool(signals.received) and not self.progress.finished,
        )
        if not (self.validation.sets or schedule.budget.limited):
            raise NmtkitError(
                f"{updater.task.data.path} has no validation pairs to tell when to stop. Give "
                "--max-time, --max-update or --max-epoch."
            )
        if self.validation.sets:
            record.settings.bleu_signatures = self.validation.signatures()
            for name, signature in record.settings.bleu_signatures.items():
                logger.info(f"Validating on {name} by greedy {signature}")
            # Kernels are compiled now, so that the first validation shows what one costs.
            self.validation.bleu(replace(updater.task.model, weights=updater.learner.weights()), 1)
        now = self.clock()
        self.metrics = MetricsLog(
            self.folder.path / METRICS_FILE, self.progress, self.config.tensorboard_logdir
        )
        self.update_time = self.save_time = self.validation_time = self.drawing_time = now
        self.save_seconds = self.top_speed = 0.0
        self.saved_update, self.has_validated = 0, False
        self._show("starting")

    def clock(self) -> float:
        """Seconds since the run began, over all its restarts."""
        self.progress.seconds = time.monotonic() - self.start_time
        return self.progress.seconds

    def after_update(self, result: UpdateResult, stopping: bool) -> None:
        progress, schedule, now = self.progress, self.schedule, self.clock()
        self.metrics.results.append(result)
        self.top_speed = max(self.top_speed, result.tokens / (now - self.update_time))
        self.update_time = now
        if progress.updates == 1:
            self._record_startup()
        progress.finished = schedule.decay(progress) == 0
        due = self._decay_starts or schedule.validation_due(progress, now - self.validation_time)
        if progress.finished or (due and not stopping):
            self._validate_and_save()
        elif stopping or schedule.save_due(progress, now - self.save_time, self.save_seconds):
            self._log(self.metrics.summary(progress))
            self._save(self._model())
        elif schedule.entry_due(progress, now - self.metrics.time):
            self._log(self.metrics.summary(progress))
        stopped = stopping or self.signals.received
        if progress.finished or stopped or now > self.drawing_time + DRAWING_SECONDS:
            draw_curves(self.metrics.entries, self.folder.path / CURVES_FILE)
            self.drawing_time = now
        self.clock()
        self._show("training")

    def _record_startup(self) -> None:
        seconds = self.progress.startup_seconds = self.progress.seconds
        if (extra := seconds - self.schedule.counted_startup(self.progress)) >= 1:
            logger.info(
                f"Starting took {seconds:.0f} s (kernels are compiled at their first use), so this "
                f"run will end {extra:.0f} s after --max-time."
            )

    @property
    def _decay_starts(self) -> bool:
        """Whether the next update is the first at a falling rate."""
        if self.progress.decaying:
            return False
        return bool(self.progress.wind_down) or self.schedule.decay(self.progress) < 1

    def _validate_and_save(self) -> None:
        progress, began, model = self.progress, self.clock(), self._model()
        entry, earlier_best = self.metrics.summary(progress), progress.best
        if self.validation.sets:
            with suppress(Interrupted):
                entry |= self._validate(model)
        self._log(entry)
        if not progress.finished and (span := self.schedule.wind_down(progress)):
            progress.wind_down = span
            logger.info(f"Validation has stopped improving. Winding down to update {span[1]:,}.")
        self._save(model, is_best=progress.best is not earlier_best)
        self.validation_time = self.clock()
        progress.pause_seconds = self.validation_time - began

    def _validate(self, model: Checkpoint) -> Entry:
        self._show("validating")
        progress, updater, validation = self.progress, self.updater, self.validation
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
            by_pair = validation.bleu(model, lines, name)
            bleu = fmean(by_pair.values())
            scores[name] = ValidationScore(progress.updates, loss, bleu)
            entry |= {f"{name}_loss": round(loss, 4), f"{name}_bleu": round(bleu, 2)}
            if len(by_pair) > 1:
                entry |= {f"{name}_bleu_{pair}": round(own, 2) for pair, own in by_pair.items()}
        progress.add_validation(scores[FIRST_SET])
        return entry

    def _model(self) -> Checkpoint:
        self.updater.check_weights(self.progress)
        return replace(self.updater.task.model, weights=self.updater.learner.weights())

    def _save(self, model: Checkpoint, is_best: bool = False) -> None:
        self._show("saving")
        record, decay_starts, name = self.record, self._decay_starts, self.folder.next_name()
        keep = max(self.config.keep_checkpoints, self.config.average_checkpoints or 0)
        record.recent = [*record.recent, name][-keep:]
        if is_best:
            record.best = name
        if decay_starts:
            record.before_decay, self.progress.decaying = name, True
        began = self.clock()
        self.folder.save(model, self.updater.learner.state(), record)
        self.save_time = self.clock()
        earlier, self.save_seconds = self.save_seconds, self.save_time - began
        self.saved_update = self.progress.updates
        if (limit := shutdown_seconds()) and self.save_seconds > limit / 2 >= earlier:
            logger.info(
                f"Saving takes {self.save_seconds:.0f} s, and torchrun allows {limit} s after "
                f"a signal. Start it with {SHUTDOWN_VARIABLE}={4 * self.save_seconds:.0f} or more."
            )

    def _log(self, entry: Entry) -> None:
        self.metrics.add(entry)
        self.display.show_newest(self.metrics.entries)

    def _show(self, activity: str) -> None:
        progress = self.progress
        spent = min(1, self.schedule.spent(progress)) if self.schedule.budget.limited else None
        if progress.wind_down:
            spent = max(spent or 0, progress.updates / progress.wind_down[1])
        trained = progress.seconds - progress.startup_seconds
        left = trained * (1 - spent) / spent if spent else None
        self.display.show_status(
            Status(activity, progress.updates, progress.epochs, progress.seconds, spent, left)
        )
