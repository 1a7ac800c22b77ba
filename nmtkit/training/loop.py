"""A run from start to end. Every rank runs this; the first also supervises."""

import logging
import signal
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nmtkit.config.recipe import RecipeConfig
from nmtkit.config.training import Budget, ModelChoice, TrainingConfig
from nmtkit.data.batches import Batches
from nmtkit.data.manifest import DataFolder
from nmtkit.errors import NmtkitError
from nmtkit.training.learner import Learner
from nmtkit.training.progress import Progress, Record
from nmtkit.training.ranks import Ranks, joined
from nmtkit.training.resuming import resume
from nmtkit.training.run_folder import RunFolder
from nmtkit.training.schedule import Schedule
from nmtkit.training.supervisor import Display, Supervisor
from nmtkit.training.task import Task, first_model
from nmtkit.training.updates import Updater
from nmtkit.training.validation import Validation

notices = logging.getLogger(__name__)


class Request(NamedTuple):
    """All that the command line says about a run."""

    data: Path
    choice: ModelChoice
    budget: Budget
    recipe: RecipeConfig
    config: TrainingConfig


def train(request: Request, display: Display, started: float) -> int:
    """Start or resume a run. Returns the number of the signal that interrupted it, or 0.

    `started` is the `time.monotonic` from which this process counts against the budget.
    """
    data, folder = DataFolder.open(request.data), RunFolder(request.config.save_dir)
    schedule = Schedule(request.budget, request.config)
    with joined(request.config) as ranks, ExitStack() as stack:
        record = Record(data.fingerprint, request.choice.finetune_from_model, request.budget)
        if ranks.leads:
            stack.enter_context(folder.locked())
            record = resume(folder, data, request.choice, schedule) or record
        record = Record.from_json(ranks.from_leader(record.to_json()))
        if record.data_fingerprint != data.fingerprint:
            raise NmtkitError(f"Rank {ranks.index} has other data in {data.path} than rank 0.")
        if not record.progress.finished:
            updater, supervisor = _prepare(request, data, record, ranks), None
            if ranks.leads:
                _introduce(updater)
                supervisor = Supervisor(updater, schedule, record, display, started)
            interruption = _run(request, updater, supervisor, record)
            record = supervisor.record if supervisor else record
            if interruption:
                if ranks.leads:
                    notices.info(
                        f"Saved at update {record.progress.updates:,}. The same command goes on."
                    )
                return interruption
        elif ranks.leads:
            notices.info("This run has spent its budget. A larger one would continue it.")
        if ranks.leads:
            _conclude(request.config, data, record, ranks)
        return 0


def _prepare(request: Request, data: DataFolder, record: Record, ranks: Ranks) -> Updater:
    config, folder = request.config, RunFolder(request.config.save_dir)
    model = folder.model(record.recent[-1]) if record.recent else first_model(data, request.choice)
    # The learner tells a new model from a pretrained one by whether it is given weights.
    weights = model.weights if record.fine_tuned_from else {}
    task = Task.of(data, replace(model, weights={}))
    pairs, tokens = task.corpus.splits["train"], config.batch_tokens(ranks.device)
    batches = Batches(pairs, tokens, task.max_length, config.seed)
    task = task.trusting(batches.pool(0, 0))
    learner = Learner(
        model.config, weights, request.recipe, ranks.device, ranks.threads, seed=config.seed
    )
    if record.recent:
        learner.restore(folder.learner_state(record.recent[-1]))
    return Updater(task, batches, learner, ranks, config)


def _introduce(updater: Updater) -> None:
    corpus, ranks, learner = updater.task.corpus, updater.ranks, updater.learner
    shape = updater.task.model.config
    place = ranks.device + (f", {ranks.threads} threads" if ranks.device == "cpu" else "")
    notices.info(
        f"Training {corpus.source_lang}-{corpus.target_lang} on {len(corpus.splits['train']):,} "
        f"pairs: {shape.encoder_layers}+{shape.decoder_layers} layers of width {shape.width}, "
        f"{len(learner.gradient) / 1e6:.1f}M parameters ({place}, {learner.precision}"
        + (f", {ranks.count} ranks)." if ranks.count > 1 else ").")
    )


def _run(request: Request, updater: Updater, supervisor: Supervisor | None, record: Record) -> int:
    schedule, ranks = Schedule(request.budget, request.config), updater.ranks
    # Without a language tag, swapping needs a model to which both languages are alike.
    reversible = updater.task.data.tokenizers.shared and not record.fine_tuned_from
    swap_until = request.recipe.both_directions if reversible and request.budget.limited else 0
    progress, interruption = record.progress, 0
    with _Signals() as signals:
        while True:
            if ranks.count > 1:
                agreed = Progress.from_json(ranks.from_leader(vars(progress)))
                progress = progress if supervisor else agreed
            if progress.finished or interruption:
                return 0 if progress.finished else interruption
            progress.warmth = schedule.warmth(progress)
            rate_share = progress.warmth * schedule.decay(progress)
            outcome = updater.update(progress, rate_share, schedule.spent(progress) < swap_until)
            # Not earlier: the first update may compile for long, and there is nothing to lose yet.
            signals.defer()
            interruption = ranks.highest(signals.received)
            if supervisor:
                supervisor.after_update(outcome, stopping=bool(interruption))


def _conclude(config: TrainingConfig, data: DataFolder, record: Record, ranks: Ranks) -> None:
    folder, best = RunFolder(config.save_dir), record.progress.best
    scores = f" (update {best.update:,}, validation BLEU {best.bleu:.1f})" if best else ""
    notices.info(f"The model is {folder.path / 'best'}{scores}.")
    if not config.average_checkpoints:
        return
    names = record.recent[-config.average_checkpoints :]
    model = folder.save_average(names)
    validation = Validation.of(Task.of(data, model), ranks, config.batch_tokens(ranks.device))
    lines = record.progress.validation_lines
    scores = f" (validation BLEU {validation.bleu(model, lines):.1f})" if validation else ""
    notices.info(f"The average of {', '.join(names)} is {folder.path / 'average'}{scores}.")


class _Signals(ExitStack):
    """Holds back SIGINT and SIGTERM, so that the run can save first.

    A repeat does not cut the save short, since schedulers and torchrun each pass the signal on.
    """

    received = 0
    deferring = False

    def defer(self) -> None:
        if not self.deferring:
            self.deferring = True
            for number in (signal.SIGINT, signal.SIGTERM):
                self.callback(signal.signal, number, signal.signal(number, self._note))

    def _note(self, number: int, _: object) -> None:
        self.received = number
