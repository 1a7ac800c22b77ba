"""Finished blocks on disk, from which a killed job goes on and its output is put together."""

import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

from nmtkit.files import locked
from nmtkit.translation.formats import Written
from nmtkit.translation.translator import Translator
from nmtkit.version import VERSION


class Journal:
    """OUTPUT.nmtkit-partial/FINGERPRINT/ holds a file of JSON lines for each process that ran.

    Files are only appended to, so a kill costs at most a torn last line, which is passed over.
    """

    def __init__(self, output: Path, translator: Translator, source: object) -> None:
        """The repr of `source` must change with the input."""
        self._output, self._root = output, Path(f"{output.resolve()}.nmtkit-partial")
        facts = repr([VERSION, source, *_describe(translator)])
        self._folder = self._root / hashlib.sha256(facts.encode()).hexdigest()[:16]

    def claimed(self) -> AbstractContextManager[None]:
        self._root.mkdir(parents=True, exist_ok=True)
        busy = f"Another nmtkit is writing {self._output}. Give each job an output of its own."
        return locked(self._root / "lock", busy)

    def has_other_work(self) -> bool:
        return any(path.is_dir() and path != self._folder for path in self._root.iterdir())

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

    def read(self, firsts: Iterable[int]) -> Iterator[Written]:
        places = self.index()
        with ExitStack() as stack:
            paths = {path for path, _ in places.values()}
            files = {path: stack.enter_context(path.open("rb")) for path in paths}
            for first in firsts:
                path, offset = places[first]
                files[path].seek(offset)
                yield Written(*json.loads(files[path].readline()))

    def remove(self) -> None:
        shutil.rmtree(self._root)


def _describe(translator: Translator) -> Iterator[object]:
    """All about a translator that could change its output."""
    precision = translator.engine.backend.precision
    harmless = {"threads", "device", "batch_size"} if precision == "int8" else {"threads", "device"}
    yield {name: value for name, value in asdict(translator.config).items() if name not in harmless}
    yield precision, translator.glossary and translator.glossary.terms
    yield translator.dictionary and translator.dictionary.words
    for checkpoint in translator.checkpoints:
        yield checkpoint.config, checkpoint.max_source_length, checkpoint.context
        yield checkpoint.directions, checkpoint.languages, checkpoint.tags
        yield [tokenizer.fingerprint for tokenizer in checkpoint.tokenizers]
        yield {name: zlib.crc32(values.data) for name, values in sorted(checkpoint.weights.items())}


def _parse(line: bytes) -> Written | None:
    try:
        return Written(*json.loads(line))
    except (TypeError, ValueError):
        return None
