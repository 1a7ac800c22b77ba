"""A run on disk: numbered checkpoints, the links to them, and a lock.

A checkpoint appears by one rename and names the others that the run still needs. The links are
derived from it, so a run that is killed between any two steps, or copied without them, is whole.
"""

import filecmp
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from safetensors import SafetensorError

from nmtkit.checksums import is_intact, verified_files, write_sha256sums
from nmtkit.config.training import Budget
from nmtkit.errors import NmtkitError, refuse_newer_format
from nmtkit.files import copy_permissions, locked, partial_path, staged
from nmtkit.models.checkpoint import CONFIG_FILE, Checkpoint
from nmtkit.models.loading import (
    AVERAGE_NAME,
    CHECKPOINT_NAME,
    LINKS,
    RECORD_FILE,
    checkpoint_number,
    link_targets,
    matching,
    own_checkpoints,
)
from nmtkit.train.schedule import Progress
from nmtkit.train.settings import RunSettings

if TYPE_CHECKING:  # `nmtkit info` reads records, and must not wait for torch.
    from torch import Tensor

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
SETTINGS_FILE = "settings.json"
LOCK_FILE = ".nmtkit-run"
METRICS_FILE = "metrics.jsonl"
CURVES_FILE = "learning-curves.png"
LEARNER_FILE = "training.safetensors"
MODEL_NAME = f"{CHECKPOINT_NAME}|{AVERAGE_NAME}"
OWN_NAME = "|".join([MODEL_NAME, METRICS_FILE, CURVES_FILE, *LINKS])


@dataclass
class RunRecord:
    """The state of a run, as stored in each of its checkpoints."""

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
        values = asdict(self) | {"progress": self.progress.to_json()}
        return {"format_version": FORMAT_VERSION} | values

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        refuse_newer_format("This run", "record", values.pop("format_version"), FORMAT_VERSION)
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
        """The record in a checkpoint's folder, or None if it is missing or damaged."""
        record, settings = folder / RECORD_FILE, folder / SETTINGS_FILE
        if not is_intact(record) or (settings.exists() and not is_intact(settings)):
            return None
        stored = json.loads(settings.read_bytes()) if settings.exists() else {}
        return cls.from_json(json.loads(record.read_bytes()) | {"settings": stored})


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder, and clear what a killed run left. The lock ends with the process."""
        if self.path.is_file():
            raise NmtkitError(f"{self.path} is a file. Give --save-dir a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        self._refuse_foreign_files()
        busy = f"Another run is using {self.path}. Wait for it, or choose another --save-dir."
        with locked(self.path / LOCK_FILE, busy):
            for leftover in self._matching(rf"\.partial-\d+-({OWN_NAME})"):
                if _is_real_folder(leftover):
                    shutil.rmtree(leftover)
                else:
                    leftover.unlink()
            self._remove_copies()
            yield

    def newest(self) -> RunRecord | None:
        """The record of the newest whole checkpoint, without its references to damaged ones."""
        names = [folder.name for folder in reversed(own_checkpoints(self.path))]
        if not names:
            return None
        if not (name := next(filter(self._is_whole, names), None)):
            raise NmtkitError(
                f"No checkpoint in {self.path} is whole. Restore one from a copy, or choose "
                "another --save-dir."
            )
        record = self.record(name)
        if name != names[0]:
            logger.info(f"Falling back to {name}, of update {record.progress.updates:,}.")
        whole = {name, *filter(self._is_whole, sorted(record.needed - {name}))}
        record.recent = [each for each in record.recent if each in whole]
        if record.best not in whole:
            record.best = record.progress.best = None
        if record.before_decay not in whole:
            record.before_decay = None
        return record

    def next_name(self) -> str:
        """The next checkpoint's name. It counts saves, since a run may pass an update twice."""
        numbers = (checkpoint_number(each.name) for each in self._matching(CHECKPOINT_NAME))
        return f"checkpoint-{max(numbers, default=0) + 1:04}"

    def save(self, model: Checkpoint, state: "dict[str, Tensor]", record: RunRecord) -> None:
        from safetensors.torch import save_file

        if average := _target_of(self.path / "average"):
            logger.info(f"The earlier average is out of date, and stays as {average}.")
        with self._writing(record.recent[-1]) as folder:
            model.save(folder)
            save_file(state, folder / LEARNER_FILE)
            record.write(folder)
            copy_permissions(folder / RECORD_FILE, folder / LEARNER_FILE)  # safetensors sets 0600.
        self.link_to(record)
        for folder in own_checkpoints(self.path):
            if folder.name not in record.needed:
                _remove_if_untouched(folder)

    def save_average(self, names: Sequence[str]) -> Checkpoint:
        """The mean of these checkpoints' weights, which the link `average` then names."""
        model = self.model(names[0])
        mean = dict(model.weights)
        for number, other in enumerate(names[1:], 2):
            for key, values in self.model(other).weights.items():
                mean[key] = mean[key] + (values - mean[key]) / number
        model = replace(model, weights=mean)
        name = f"average-{checkpoint_number(names[0]):04}-to-{checkpoint_number(names[-1]):04}"
        if not (self.path / name).exists():
            with self._writing(name) as folder:
                model.save(folder)
        elif not verified_files(self.path / name):
            raise NmtkitError(
                f"{self.path / name} is damaged or has been changed. Move it away, and the same "
                "command makes it again."
            )
        self._link("average", name)
        for folder in self._matching(AVERAGE_NAME):
            if folder.name != name:
                _remove_if_untouched(folder)
        return model

    def set_aside(self) -> Path:
        """Move the run into a new subfolder. Checkpoints go last, so a kill still leaves a run."""
        places = (self.path / f"earlier-{number}" for number in count(1))
        place = next(each for each in places if not os.path.lexists(each))
        place.mkdir()
        checkpoints = own_checkpoints(self.path)
        others = self._matching("|".join([AVERAGE_NAME, METRICS_FILE, CURVES_FILE, *LINKS]))
        for path in *others, *checkpoints:
            path.rename(place / path.name)
        return place

    @contextmanager
    def _writing(self, name: str) -> Iterator[Path]:
        """Yield a place to make a folder in, which then gets its checksums and its name."""
        try:
            with staged(self.path / name) as folder:
                yield folder
                write_sha256sums(folder)
        except (OSError, SafetensorError) as error:
            raise NmtkitError(
                f"{self.path / name} could not be written ({error}). Earlier checkpoints are "
                "whole: make room on the disk and run the same command again."
            ) from error

    def record(self, name: str) -> RunRecord:
        if not (record := RunRecord.read(self.path / name)):
            raise NmtkitError(f"The record in {self.path / name} is damaged.")
        return record

    def model(self, name: str) -> Checkpoint:
        return Checkpoint.load(self.path / name)

    def learner_state(self, name: str) -> "dict[str, Tensor]":
        from safetensors.torch import load_file

        return load_file(self.path / name / LEARNER_FILE)

    def link_to(self, record: RunRecord) -> None:
        for name, target in link_targets(self.path, vars(record)).items():
            self._link(name, target)

    def _link(self, name: str, target: str | None) -> None:
        """Point a link at `target`. Without symbolic links, a file holds the name, as in git."""
        link, partial = self.path / name, partial_path(self.path / name)
        if target is None:
            link.unlink(missing_ok=True)
        elif _target_of(link) != target:
            try:
                partial.symlink_to(target, target_is_directory=True)
                partial.replace(link)
            except OSError:
                partial.unlink(missing_ok=True)
                link.unlink(missing_ok=True)
                with staged(link) as file:
                    file.write_text(target + "\n")

    def _remove_copies(self) -> None:
        """Remove the copies that `zip -r` and `scp -r` make of links, before they go stale."""
        for copy in filter(_is_real_folder, self._matching("|".join(LINKS))):
            names = [file.name for file in copy.iterdir()]
            if not any(
                filecmp.cmpfiles(copy, folder, names, shallow=False)[0] == names
                for folder in self._matching(MODEL_NAME)
            ):
                raise NmtkitError(
                    f"{copy} should be a link to a checkpoint of the run, and is a folder that "
                    "differs from them all. Move it away, or choose another --save-dir."
                )
            shutil.rmtree(copy.rename(partial_path(copy)))

    def _refuse_foreign_files(self) -> None:
        if (self.path / CONFIG_FILE).exists():  # `translate -m` would load it in place of `best`.
            raise NmtkitError(
                f"{self.path} has a {CONFIG_FILE}, as a model does. Give --save-dir a new folder "
                "or that of a whole run; --finetune-from-model starts from a model's weights."
            )
        ours = (self.path / LOCK_FILE).exists() or any(self.path.glob(f"*/{RECORD_FILE}"))
        for path in self._matching(OWN_NAME):
            fits = path.name not in LINKS or _target_of(path) or (path / CONFIG_FILE).exists()
            if not (ours and fits):
                raise NmtkitError(
                    f"{path} was not made by `nmtkit train`, which needs that name. Move it away, "
                    "or choose another --save-dir."
                )

    def _matching(self, pattern: str) -> list[Path]:
        return matching(self.path, pattern)

    def _is_whole(self, name: str) -> bool:
        whole = {RECORD_FILE, LEARNER_FILE} <= verified_files(self.path / name)
        if not whole:
            logger.info(f"{self.path / name} is damaged or missing, and will not be used.")
        return whole


def _remove_if_untouched(folder: Path) -> None:
    """Delete a checkpoint unless a user changed it. It is renamed first, in case of a kill."""
    if not folder.is_symlink() and verified_files(folder) == {f.name for f in folder.iterdir()}:
        shutil.rmtree(folder.replace(partial_path(folder)))


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _target_of(link: Path) -> str | None:
    """The name that a symbolic link, or the file that stands for one, points to."""
    if link.is_symlink():
        return str(link.readlink())
    if not link.is_file():
        return None
    with link.open(errors="replace") as file:
        text = file.read(100).strip()
    return text if re.fullmatch(MODEL_NAME, text) else None
