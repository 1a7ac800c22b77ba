"""Putting a new data folder in place without harming anything that is not part of the old one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nmtkit.data.manifest import MANIFEST_FILE, mark_unfinished, owned_files
from nmtkit.errors import NmtkitError
from nmtkit.files import claimed, clear, real_path, staged


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to fill. On success its files take the place of those in `folder`."""
    if not folder.exists():
        beside = real_path(folder).with_name(f".partial-{folder.name}")
        with _new_folder(beside, folder) as new, staged(folder) as partial:
            yield new
            new.replace(partial)
        return
    if not folder.is_dir():
        raise NmtkitError(f"{folder} is a file. Give --destdir a folder.")
    _refuse_to_overwrite(folder, {MANIFEST_FILE, "tokenizer.model"})  # Before the work is done.
    before = folder.stat()
    try:
        with _new_folder(folder / ".partial-preprocess", folder) as new:
            with staged(whole := new / "whole") as partial:
                partial.mkdir()
                yield partial
            _move_in(whole, folder)
    except BaseException:
        # Or `make` would take the old folder for a new one. Only its owner may do this.
        with suppress(OSError):
            os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))
        raise


@contextmanager
def _new_folder(workspace: Path, destination: Path) -> Iterator[Path]:
    busy = f"Another nmtkit is writing {destination}. Give each job a --destdir of its own."
    with claimed(workspace, busy):
        clear(workspace)  # Of what a killed job left.
        try:
            (new := workspace / str(os.getpid())).mkdir()
            yield new
        finally:
            clear(workspace)


def _move_in(whole: Path, folder: Path) -> None:
    old, new = owned_files(folder), owned_files(whole)
    _refuse_to_overwrite(folder, new)
    mark_unfinished(folder, old | new)
    for path in folder.iterdir():
        if path.name in old - new:
            path.unlink()
    for name in [*(new - {MANIFEST_FILE}), MANIFEST_FILE]:
        (whole / name).replace(folder / name)


def _refuse_to_overwrite(folder: Path, names: set[str]) -> None:
    for name in sorted(names - owned_files(folder)):
        if os.path.lexists(folder / name):
            raise NmtkitError(
                f"{folder / name} is not part of a data folder and would be overwritten. "
                "Move it, or choose another --destdir."
            )
