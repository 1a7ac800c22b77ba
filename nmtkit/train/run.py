"""A run from its command line to its last notice."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial

from nmtkit.data.batches import Batches, training_shares
from nmtkit.data.manifest import DataFolder
from nmtkit.distributed import Ranks, joined
from nmtkit.errors import NmtkitError
from nmtkit.train.initialization import initial_model
from nmtkit.train.learner import Learner, mixes_lengths
from nmtkit.train.loop import run_updates
from nmtkit.train.progress import RunRecord
from nmtkit.train.request import RunRequest
from nmtkit.train.resuming import Resumption, data_path
from nmtkit.train.run_folder import RunFolder
from nmtkit.train.schedule import Schedule
from nmtkit.train.settings import RunSettings
from nmtkit.train.signals import Signals
from nmtkit.train.task import TrainingTask
from nmtkit.train.trainer import Display, Trainer
from nmtkit.train.updates import Updater
from nmtkit.train.validation import Validation

notices = logging.getLogger(__name__)


def train(request: RunRequest, display: Display, started: float) -> int:
    """Start or resume a run. Returns the number of the signal that interrupted it, or 0.

    `started` is the `time.monotonic` from which this process counts against the budget.
    """
    data = DataFolder.open(data_path(request))
    with joined(request.config, request.config.rank_timeout) as ranks, ExitStack() as stack:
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
    def __init__(self, request: RunRequest, data: DataFolder, ranks: Ranks) -> None:
        self.request, self.data, self.ranks = request, data, ranks
        self.folder = RunFolder(request.config.save_dir)
        self._first_model = cache(partial(initial_model, data, request.choice))

    def starting_point(self) -> RunRecord:
        """What the first rank finds. From here on, `request` has the run's settings."""
        data, ranks = self.data, self.ranks
        found = (self._resumed() or self._new()).to_json() if ranks.leads else None
        record = RunRecord.from_json(ranks.from_leader(found))
        if record.data_fingerprint != data.fingerprint:
            raise NmtkitError(f"Rank {ranks.index} has other data in {data.path} than rank 0.")
        self.request = self.request.with_values(record.settings.values)
        return record

    def _resumed(self) -> RunRecord | None:
        if not (record := self.folder.newest()):
            return None
        resumption = Resumption(self.request, self.data, self.ranks, record)
        if not self.request.config.restart_if_changed or resumption.is_as_asked(self._first_model):
            return resumption.starting_point()
        self._first_model()  # It may be refused, or come from the run that is about to move.
        notices.info(f"Starting again. The earlier run is now {self.folder.set_aside()}.")
        return None

    def _new(self) -> RunRecord:
        request, origin = self.request, self.request.choice.finetune_from_model
        values = request.resolved(self.data, self._first_model().config, self.ranks, bool(origin))
        return RunRecord(
            self.data.fingerprint, origin, request.budget, settings=RunSettings(values)
        )

    def go_on(self, record: RunRecord, display: Display, started: float) -> int:
        request, updater, supervisor = self.request, self._updater(record), None
        schedule = Schedule(request.budget, request.config, request.recipe.both_directions or 0)
        with Signals() as signals:
            if self.ranks.leads:
                notices.info(_introduction(updater))
                supervisor = Trainer(updater, schedule, record, display, started, signals)
            return run_updates(updater, schedule, record.progress, supervisor, signals)

    def conclude(self, record: RunRecord) -> None:
        path, best = self.folder.path, record.progress.best
        scores = f" (update {best.update:,}, validation BLEU {best.bleu:.1f})" if best else ""
        notices.info(f"The model is {path / 'best'}{scores}.")
        if not (count := self.request.config.average_checkpoints):
            return
        names = record.recent[-count:]
        model = self.folder.save_average(names)
        validation = Validation.of(TrainingTask.of(self.data, model), self.ranks)
        lines = record.progress.validation_lines
        bleu = validation and validation.bleu(model, lines)
        scores = f" (validation BLEU {bleu.mean:.1f})" if bleu else ""
        notices.info(f"The average of {', '.join(names)} is {path / 'average'}{scores}.")

    def _updater(self, record: RunRecord) -> Updater:
        ranks, config, recipe = self.ranks, self.request.config, self.request.recipe
        model = self.folder.model(record.recent[-1]) if record.recent else self._first_model()
        self._first_model.cache_clear()  # The learner has its own copy of the weights.
        task = TrainingTask.of(self.data, replace(model, weights={}))
        padded = not mixes_lengths(model.config, ranks.device)
        batches = Batches(
            self.data.corpora,
            config.batch_tokens(ranks.device),
            task.max_length,
            config.seed,
            padded,
            temperature=recipe.sampling_temperature,
            denoising=recipe.denoising or 0,
        )
        task = task.trusting(batches.pool(0, 0))
        # The learner tells a new model from a pretrained one by whether it is given weights.
        weights = model.weights if record.fine_tuned_from else {}
        learner = Learner(
            model.config,
            weights,
            recipe,
            ranks.device,
            ranks.threads,
            seed=config.seed,
            language_pairs=len(self.data.pairs),
        )
        if record.recent:
            learner.restore(self.folder.learner_state(record.recent[-1]))
        return Updater(task, batches, learner, ranks, config)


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
