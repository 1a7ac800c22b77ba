"""Finished blocks on disk, from which a killed job goes on and its output is put together."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nmtkit.translation.formats import Written


class Journal:
    """OUTPUT.nmtkit-partial/FINGERPRINT/ holds a file of JSON lines for each process that ran.

    Files are only appended to, so a kill costs at most a torn last line, which is passed over.
    """

    def __init__(self, output: Path, fingerprint: str) -> None:
        self.root = Path(f"{output.resolve()}.nmtkit-partial")
        self._folder = self.root / fingerprint

    def has_other_work(self) -> bool:
        return any(path.is_dir() and path != self._folder for path in self.root.iterdir())

    def index(self) -> dict[int, tuple[Path, int]]:
        """For the first line of each whole block, the file and offset that hold the block."""
        places = {}
        for path in self._folder.glob("*.jsonl"):
            with path.open("rb") as file:
                offset = 0
                for line in file:
                    if written := _parse(line):
                        places[written.first] = path, offset
                    offset += len(line)
        return places

    @contextmanager
    def appending(self) -> Iterator[Callable[[Written], None]]:
        self._folder.mkdir(exist_ok=True)
        with (self._folder / f"{os.urandom(8).hex()}.jsonl").open("xb") as file:

            def append(written: Written) -> None:
                file.write(json.dumps(written, ensure_ascii=False).encode() + b"\n")
                file.flush()

            yield append

    def read(self, firsts: range) -> Iterator[Written]:
        places = self.index()
        with ExitStack() as stack:
            paths = {path for path, _ in places.values()}
            files = {path: stack.enter_context(path.open("rb")) for path in paths}
            for first in firsts:
                path, offset = places[first]
                files[path].seek(offset)
                yield Written(*json.loads(files[path].readline()))

    def remove(self) -> None:
        shutil.rmtree(self.root)


def _parse(line: bytes) -> Written | None:
    try:
        return Written(*json.loads(line))
    except (TypeError, ValueError):
        return None
