"""Where the same command, run again, takes up a run."""

import logging
from dataclasses import replace

from nmtkit.config.training import ModelChoice
from nmtkit.data.manifest import DataFolder
from nmtkit.errors import NmtkitError
from nmtkit.training.first_model import differences
from nmtkit.training.progress import Record
from nmtkit.training.run_folder import RunFolder
from nmtkit.training.schedule import Schedule

notices = logging.getLogger(__name__)


def resume(
    folder: RunFolder, data: DataFolder, choice: ModelChoice, schedule: Schedule
) -> Record | None:
    """The record to go on from, or None if the run is new."""
    if not (record := folder.newest()):
        return None
    _refuse_changes(folder, record, data, choice)
    folder.link_to(record)
    if record.progress.falling and schedule.extends(record.budget, record.progress):
        record = _before_decay(folder, record)
        notices.info(
            f"The budget has grown: going on from update {record.progress.updates:,}, "
            "before the rate began to fall."
        )
    elif not record.progress.finished:
        notices.info(f"Resuming from update {record.progress.updates:,}.")
    return replace(record, budget=schedule.budget)


def _refuse_changes(
    folder: RunFolder, record: Record, data: DataFolder, choice: ModelChoice
) -> None:
    found = differences(folder.model(record.recent[-1]), data, choice)
    if data.fingerprint != record.data_fingerprint:
        found.append(f"its training or validation data is not that of {data.path}")
    if choice.finetune_from_model not in (None, record.fine_tuned_from):
        found.append(f"it did not start from {choice.finetune_from_model}")
    if found:
        raise NmtkitError(
            f"The run in {folder.path} cannot be resumed: {'; '.join(found)}. Choose another "
            f"--save-dir for a new run; --finetune-from-model {folder.path} would start it from "
            "these weights."
        )


def _before_decay(folder: RunFolder, last: Record) -> Record:
    """The best checkpoint of the shorter run stays the best until it is beaten."""
    name = last.before_decay or last.recent[-1]
    progress = folder.record(name).progress
    progress.falling = progress.finished = False
    progress.wind_down, progress.stale_validations = None, 0
    progress.best, progress.validation_lines = last.progress.best, last.progress.validation_lines
    return replace(last, progress=progress, recent=[name])
