"""Whether a command starts a run or resumes one, from which checkpoint and with which settings."""

import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from nmtkit.config.schema import flag_of
from nmtkit.data.manifest import DataFolder
from nmtkit.distributed import Ranks
from nmtkit.errors import NmtkitError
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.loading import resolve_link
from nmtkit.train.initialization import model_differences
from nmtkit.train.run_folder import RunFolder, RunRecord
from nmtkit.train.schedule import Schedule
from nmtkit.train.settings import (
    BUDGET,
    KEPT,
    RECIPE,
    RunRequest,
    RunSettings,
    Values,
    changes_between,
    describe_change,
    format_value,
)

logger = logging.getLogger(__name__)

NEW_RUN = (
    "For a new run, choose another --save-dir, or add --restart-if-changed, which moves this one "
    "aside and deletes nothing."
)


def data_path(request: RunRequest) -> Path:
    """DATA. If that is not given and data-bin does not exist, the data of the run to resume."""
    if "data" in request.given or request.data.exists():
        return request.data
    record = RunRecord.read(resolve_link(request.config.save_dir / "last"))
    return Path(record.settings.values.get("data", request.data)) if record else request.data


def starting_record(
    request: RunRequest, data: DataFolder, ranks: Ranks, initial_model: Callable[[], Checkpoint]
) -> RunRecord:
    """The record of the checkpoint to resume from, or a new record with no checkpoints."""
    folder, origin = RunFolder(request.config.save_dir), request.choice.finetune_from_model
    if record := folder.newest():
        existing = _ExistingRun(request, data, ranks, record)
        if not request.config.restart_if_changed or existing.is_as_asked(initial_model):
            return existing.resume()
        initial_model()  # It may be refused, or come from the run that is about to move.
        logger.info(f"Starting again. The earlier run is now {folder.set_aside()}.")
    values = request.resolved(data, initial_model().config, ranks, bool(origin))
    return RunRecord(data.fingerprint, origin, request.budget, settings=RunSettings(values))


class _ExistingRun:
    """The newest checkpoint in a run folder, compared with what a command asks."""

    def __init__(
        self, request: RunRequest, data: DataFolder, ranks: Ranks, record: RunRecord
    ) -> None:
        self.request, self.data, self.record = request, data, record
        self.folder = RunFolder(request.config.save_dir)
        self.schedule = Schedule(request.budget, request.config)
        model = self.folder.model(record.recent[-1])
        self.shape, self.conflicts = model.config, self._conflicts(model)
        self.asked = request.resolved(data, model.config, ranks, bool(record.fine_tuned_from))
        self.stored = record.settings.values or asdict(record.budget)

    def is_as_asked(self, initial_model: Callable[[], Checkpoint]) -> bool:
        """Whether the command, given an empty folder, would have started just this run."""
        record, origin = self.record, self.request.choice.finetune_from_model
        changed = {change["name"] for change in changes_between(self.stored, self.asked)}
        if self.conflicts or not record.settings.values or changed & {*RECIPE, *BUDGET}:
            return False
        return origin == record.fine_tuned_from and bool(
            origin or initial_model().config == self.shape
        )

    def resume(self) -> RunRecord:
        record, schedule = self.record, self.schedule
        if self.conflicts:
            raise NmtkitError(
                f"The run in {self.folder.path} cannot be resumed: {'; '.join(self.conflicts)}. "
                f"{NEW_RUN} --finetune-from-model {self.folder.path} would start it from these "
                "weights."
            )
        self.folder.link_to(record)
        if record.progress.decaying and schedule.extends(record.budget, record.progress):
            record = self._before_decay()
            logger.info(
                f"The budget has grown: going on from update {record.progress.updates:,}, "
                "before the rate began to fall."
            )
        elif record.progress.finished:
            self._refuse_changes()
            values = self._with_kept(RECIPE)
            return replace(record, settings=replace(record.settings, values=values))
        else:
            logger.info(f"Resuming from update {record.progress.updates:,}.")
        settings = self._with_changes(self._with_kept(KEPT), record.progress.updates)
        return replace(record, budget=schedule.budget, settings=settings)

    def _conflicts(self, model: Checkpoint) -> list[str]:
        record, data, choice = self.record, self.data, self.request.choice
        found = model_differences(model, data, choice)
        if data.fingerprint != record.data_fingerprint:
            origin = record.settings.values.get("data")
            place = f" (from {origin})" * (origin not in (None, str(data.path.resolve())))
            found.append(f"its training or validation data{place} is not that of {data.path}")
        if choice.finetune_from_model not in (None, record.fine_tuned_from):
            found.append(f"it did not start from {choice.finetune_from_model}")
        return found

    def _with_kept(self, names: tuple[str, ...]) -> Values:
        left_out = {*names} - self.request.given
        kept = {name: value for name, value in self.stored.items() if name in left_out}
        if flags := [
            f"{flag_of(each['name'])} {format_value(each['name'], each['new'])}"
            for each in changes_between(self.asked, kept)
        ]:
            logger.info(f"The run keeps its own settings: {', '.join(flags)}.")
        return self.asked | kept

    def _refuse_changes(self) -> None:
        """Refuse other settings for a finished run, whose model was not trained with them."""
        record, given = self.record, tuple(name for name in RECIPE if name in self.request.given)
        names = given + BUDGET * self.schedule.shortens(record.budget, record.progress)
        if found := changes_between(self.stored, {name: self.asked[name] for name in names}):
            raise NmtkitError(
                f"The run in {self.folder.path} is finished, so it cannot change "
                f"{', '.join(map(describe_change, found))}. {NEW_RUN} A larger budget would "
                "continue this run with the new settings."
            )
        if unknown := [name for name in given if name not in self.stored]:
            logger.info(
                "This run is from an nmtkit that recorded no settings, so it may have been trained "
                f"with another {', '.join(map(flag_of, unknown))}. {NEW_RUN}"
            )

    def _with_changes(self, values: Values, update: int) -> RunSettings:
        earlier, changes = self.record.settings, changes_between(self.stored, values, update)
        for change in changes:
            logger.info(f"Changing {describe_change(change)}.")
        # A run that goes back to `before-decay` has its later changes from there on.
        past = [each | {"update": min(each["update"], update)} for each in earlier.changes]
        since = min(earlier.recorded_from, update) if earlier.values else update
        return RunSettings(values, past + changes, since)

    def _before_decay(self) -> RunRecord:
        """The record from before the rate began to fall. The best checkpoint so far stays best."""
        last = self.record
        name = last.before_decay or last.recent[-1]
        progress = self.folder.record(name).progress
        progress.decaying = progress.finished = False
        progress.wind_down, progress.stale_validations = None, 0
        progress.best = last.progress.best
        progress.validation_lines = last.progress.validation_lines
        return replace(last, progress=progress, recent=[name])
