"""Finished blocks on disk, from which a killed job goes on and its output is put together."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

from nmtkit.checksums import checksum, damaged
from nmtkit.files import PRIVATE, claimed, clear, real_path, subfolders
from nmtkit.jobs.formats import Written
from nmtkit.translate.translator import Translator
from nmtkit.version import VERSION


class Journal:
    """OUTPUT.nmtkit-partial/FINGERPRINT/ holds a file of JSON lines for each process that ran.

    Files are only appended to, so a kill costs at most a torn last line. Each line begins with its
    checksum, and one that is torn or damaged is passed over.
    """

    def __init__(self, output: Path, translator: Translator, source: object) -> None:
        """The repr of `source` must change with the input."""
        self._output, self._root = output, Path(f"{real_path(output)}.nmtkit-partial")
        facts = repr([VERSION, Written._fields, source, *_describe(translator)])
        self._folder = self._root / hashlib.sha256(facts.encode()).hexdigest()[:16]
        self.has_damage = False  # As far as `index` has seen.

    def claimed(self) -> AbstractContextManager[None]:
        busy = f"Another nmtkit is writing {self._output}. Give each job an output of its own."
        return claimed(self._root, busy)

    def has_other_work(self) -> bool:
        return any(path != self._folder for path in subfolders(self._root))

    def index(self) -> dict[int, tuple[Path, int]]:
        """For the first line of each whole block, the file and offset that hold the block."""
        places = {}
        for path in self._folder.glob("*.jsonl"):
            with path.open("rb") as file:
                offset = 0
                for line in file:
                    if written := _parse(line):
                        places[written.first] = path, offset
                    elif line.endswith(b"\n"):
                        self.has_damage = True
                    offset += len(line)
        return places

    @contextmanager
    def appending(self) -> Iterator[Callable[[Written], None]]:
        self._folder.mkdir(PRIVATE, parents=True, exist_ok=True)
        with (self._folder / f"{os.urandom(8).hex()}.jsonl").open("xb") as file:

            def append(written: Written) -> None:
                file.write(_with_checksum(json.dumps(written, ensure_ascii=False).encode()))
                file.flush()

            yield append

    def read(self, firsts: Iterable[int]) -> Iterator[Written]:
        places = self.index()
        with ExitStack() as stack:
            paths = {path for path, _ in places.values()}
            files = {path: stack.enter_context(path.open("rb")) for path in paths}
            for first in firsts:
                written = None
                if first in places:
                    path, offset = places[first]
                    files[path].seek(offset)
                    written = _parse(files[path].readline())
                if not written:
                    raise damaged(self._root, "Run this again, to redo the damaged part.")
                yield written

    def remove(self) -> None:
        clear(self._root)


def _describe(translator: Translator) -> Iterator[object]:
    """All about a translator that could change its output."""
    precision = translator.engine.backend.precision
    ignored = {"threads", "device", "batch_size"} if precision == "int8" else {"threads", "device"}
    yield {name: value for name, value in asdict(translator.config).items() if name not in ignored}
    glossary, dictionary = translator.pipeline.glossary, translator.pipeline.dictionary
    yield precision, glossary and glossary.terms, dictionary and dictionary.words
    for checkpoint in translator.checkpoints:
        yield checkpoint.config, checkpoint.max_source_length, checkpoint.context
        yield checkpoint.directions, checkpoint.languages, checkpoint.tags
        yield [tokenizer.fingerprint for tokenizer in checkpoint.tokenizers]
        yield {name: checksum(values.data) for name, values in sorted(checkpoint.weights.items())}


def _with_checksum(entry: bytes) -> bytes:
    return b"%08x %s\n" % (checksum(entry), entry)


def _parse(line: bytes) -> Written | None:
    entry = line.partition(b" ")[2].removesuffix(b"\n")
    return Written(*json.loads(entry)) if line == _with_checksum(entry) else None
