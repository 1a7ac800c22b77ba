"""A run from its command line to its last notice."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from nmtkit.config.recipe import DENOISING, RecipeConfig
from nmtkit.config.training import Budget, ModelChoice, TrainingConfig
from nmtkit.data.batches import Batches, training_shares
from nmtkit.data.manifest import DataFolder
from nmtkit.errors import NmtkitError
from nmtkit.text.languages import has_zero_shot_pairs
from nmtkit.training.first_model import first_model
from nmtkit.training.learner import Learner, mixes_lengths
from nmtkit.training.loop import run_updates
from nmtkit.training.progress import Record
from nmtkit.training.ranks import Ranks, joined
from nmtkit.training.resuming import resume
from nmtkit.training.run_folder import RunFolder
from nmtkit.training.schedule import Schedule
from nmtkit.training.signals import Signals
from nmtkit.training.supervisor import Display, Supervisor
from nmtkit.training.task import Task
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
    data = DataFolder.open(request.data)
    with joined(request.config) as ranks, ExitStack() as stack:
        run = Run(request, data, ranks)
        if ranks.leads:
            stack.enter_context(run.folder.locked())
        record = run.starting_point()
        if record.progress.finished:
            notices.info("This run has spent its budget. A larger one would continue it.")
        elif interruption := run.go_on(record, display, started):
            updates = record.progress.updates
            notices.info(f"Saved at update {updates:,}. The same command goes on from there.")
            return interruption
        if ranks.leads:
            run.conclude(record)
        return 0


class Run:
    def __init__(self, request: Request, data: DataFolder, ranks: Ranks) -> None:
        self.request, self.config, self.data, self.ranks = request, request.config, data, ranks
        self.folder = RunFolder(self.config.save_dir)
        self.schedule = Schedule(request.budget, self.config)
        self.max_tokens = self.config.batch_tokens(ranks.device)

    def starting_point(self) -> Record:
        """What the first rank finds in the folder, or the record of a new run."""
        data, choice, ranks = self.data, self.request.choice, self.ranks
        record = resume(self.folder, data, choice, self.schedule) if ranks.leads else None
        record = record or Record(data.fingerprint, choice.finetune_from_model, self.request.budget)
        record = Record.from_json(ranks.from_leader(record.to_json()))
        if record.data_fingerprint != data.fingerprint:
            raise NmtkitError(f"Rank {ranks.index} has other data in {data.path} than rank 0.")
        return record

    def go_on(self, record: Record, display: Display, started: float) -> int:
        updater, schedule, supervisor = self._updater(record), self.schedule, None
        # Without a language tag, swapping needs a model to which both languages are alike.
        alike = self.data.tokenizers.shared and len(self.data.pairs) == 1 and not self.data.captions
        if alike and not record.fine_tuned_from:
            schedule = replace(schedule, swapping_share=self.request.recipe.both_directions)
        with Signals() as signals:
            if self.ranks.leads:
                notices.info(_introduction(updater))
                supervisor = Supervisor(updater, schedule, record, display, started, signals)
            return run_updates(updater, schedule, record.progress, supervisor, signals)

    def conclude(self, record: Record) -> None:
        path, best = self.folder.path, record.progress.best
        scores = f" (update {best.update:,}, validation BLEU {best.bleu:.1f})" if best else ""
        notices.info(f"The model is {path / 'best'}{scores}.")
        if not self.config.average_checkpoints:
            return
        names = record.recent[-self.config.average_checkpoints :]
        model = self.folder.save_average(names)
        validation = Validation.of(Task.of(self.data, model), self.ranks)
        lines = record.progress.validation_lines
        bleu = validation and validation.bleu(model, lines)
        scores = f" (validation BLEU {bleu.mean:.1f})" if bleu else ""
        notices.info(f"The average of {', '.join(names)} is {path / 'average'}{scores}.")

    def _updater(self, record: Record) -> Updater:
        ranks, seed = self.ranks, self.config.seed
        if record.recent:
            model = self.folder.model(record.recent[-1])
        else:
            model = first_model(self.data, self.request.choice)
        task = Task.of(self.data, replace(model, weights={}))
        padded = not mixes_lengths(model.config, ranks.device)
        batches = Batches(
            self.data.corpora,
            self.max_tokens,
            task.max_length,
            seed,
            padded,
            temperature=self.request.recipe.sampling_temperature,
            denoising=self._denoising(),
        )
        task = task.trusting(batches.pool(0, 0))
        # The learner tells a new model from a pretrained one by whether it is given weights.
        weights = model.weights if record.fine_tuned_from else {}
        learner = Learner(
            model.config,
            weights,
            self.request.recipe,
            ranks.device,
            ranks.threads,
            seed=seed,
            language_pairs=len(self.data.pairs),
        )
        if record.recent:
            learner.restore(self.folder.learner_state(record.recent[-1]))
        return Updater(task, batches, learner, ranks, self.config)

    def _denoising(self) -> float:
        asked = self.request.recipe.denoising
        possible = self.data.tokenizers.shared and not self.data.captions
        if asked and not possible:
            raise NmtkitError("--denoising needs source text, in one vocabulary with the targets.")
        default = DENOISING if possible and has_zero_shot_pairs(self.data.pairs) else 0
        return default if asked is None else asked


def _introduction(updater: Updater) -> str:
    data, shape = updater.task.data, updater.task.model.config
    ranks, learner = updater.ranks, updater.learner
    sizes = " + ".join(f"{len(each.splits['train']):,}" for each in data.corpora)
    shares = dict.fromkeys(data.pairs, 0.0)
    for corpus, share in zip(
        data.corpora, training_shares(updater.batches.corpora, 1), strict=True
    ):
        shares[corpus.languages] += share
    several = len(shares) > 1
    names = ("-".join(pair) + f" ({share:.0%})" * several for pair, share in shares.items())
    place = f"{ranks.device}, {learner.precision}"
    if ranks.count > 1:
        place += f", {ranks.count} ranks"
    if ranks.device == "cpu" and ranks.threads > 1:
        place += f", {ranks.threads} threads"
    return (
        f"Training {', '.join(names)} on {sizes} "
        f"pairs ({place}).\nThe model has {shape.encoder_layers}+{shape.decoder_layers} layers of "
        f"width {shape.width} and {len(learner.gradient) / 1e6:.1f}M parameters."
    )
