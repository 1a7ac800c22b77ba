"""The input of `translate`, as numbered blocks of lines."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice, tee, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from nmtkit.checksums import checksum
from nmtkit.config.translation import FormatConfig, TranslationConfig
from nmtkit.data.manifest import Corpus, DataFolder
from nmtkit.errors import NmtkitError, counted
from nmtkit.jobs.records import Record, read_records
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.text.languages import ANY_LANGUAGE
from nmtkit.text.lines import changed, input_name, is_standard_stream, read_blocks, read_lines
from nmtkit.text.tokenizer import normalize
from nmtkit.translate.blocks import Block, in_blocks

# What a file beside the input must hold, by the field of a block that it fills.
_WANTED = {
    "prefixes": "one prefix for each line; it may be empty",
    "documents": "each line's document",
    "images": "the path of each line's picture",
}


def corpus_with(split: str, data: DataFolder, source: str | None, target: str | None) -> Corpus:
    """The corpus of a data folder that has this split for the languages given."""
    names = dict.fromkeys(name for each in data.corpora for name in each.splits if name != "train")
    if split not in names:
        remedies = [f"Give --gen-subset {' or '.join(names)}."] if names else []
        if split in ("valid", "test"):
            remedies.append(f"To make one, give `nmtkit preprocess` --{split}pref.")
        raise NmtkitError(" ".join([f"{data.path} has no {split} split to translate.", *remedies]))
    corpora = {each.languages: each for each in data.corpora if split in each.splits}
    fitting = [
        corpus
        for (own_source, own_target), corpus in corpora.items()
        if len(data.pairs) == 1 or (source in (None, own_source) and target in (None, own_target))
    ]
    if len(fitting) != 1:
        pairs = ", ".join(map("-".join, corpora))
        raise NmtkitError(f"{data.path} has {split} splits for {pairs}. Choose one with -s and -t.")
    return fitting[0]


def picture_list(
    model: Checkpoint, paths: Path | None, data: DataFolder | None, numbers: Path | None
) -> Path | None:
    """The file that names each line's picture: by its path, or else by its number in `data`."""
    if data and data.captions != model.captions:
        raise NmtkitError(
            f"Of {data.path} and the model, only one is for captions. Use the model's own data."
        )
    if model.image_network and numbers and not paths:
        return numbers
    model.check_images(bool(paths))
    return paths


def languages_of(model: Checkpoint, config: TranslationConfig) -> tuple[str | None, str | None]:
    """The source and the target language, as far as the flags and the model settle them."""
    source, target = config.source_lang, config.target_lang
    sources, targets = (
        {each[side] for each in model.directions} - {ANY_LANGUAGE} for side in (0, 1)
    )
    return (
        source or (sources.pop() if len(sources) == 1 else None),
        target or (targets.pop() if len(targets) == 1 else None),
    )


class Survey(NamedTuple):
    # The size of each block by its first line, in runs that need nothing from each other.
    runs: list[dict[int, int]]
    checksums: list[int]  # Of each block.


class Source(NamedTuple):
    path: Path | None
    beside: dict[str, Path]  # Files with a line for each of its lines, named as in `_WANTED`.
    encoding: str
    layout: FormatConfig
    max_line_bytes: int
    arranged: Callable[[Iterable[Block]], Iterator[Block]]  # The translator's.
    stamps: Callable[[Block], bytes] | None = None  # Of its pictures.
    languages: tuple[str | None, str | None] = (None, None)  # Those that a header may name.
    stored: Collection[Path] = ()  # Files of a data folder, which `encoding` does not apply to.

    @property
    def can_be_reread(self) -> bool:
        paths = [self.path, *self.beside.values()]
        return all(path and not is_standard_stream(path) and path.is_file() for path in paths)

    def survey(self) -> Survey:
        """Read it all, so that a fault near the end shows before hours are spent."""
        runs: list[dict[int, int]] = []
        checksums = []
        for block in self.blocks():
            if not block.continues:
                runs.append({})
            runs[-1][block.first] = len(block.lines)
            checksums.append(self._checksum(block))
        return Survey(runs, checksums)

    def surveyed_blocks(self, survey: Survey) -> Iterator[Block]:
        """The blocks again, for as long as they are what the survey found."""
        for block, expected in zip_longest(self.blocks(), survey.checksums):
            if block is None or self._checksum(block) != expected:
                raise changed(" or ".join(map(str, [self.path, *self.beside.values()])))
            yield block

    def refuse_changes(self, survey: Survey) -> None:
        for _ in self.surveyed_blocks(survey):
            pass

    def blocks(self) -> Iterator[Block]:
        """A file's blocks are full; a pipe's hold what has come. Their payload is the records."""
        return self.arranged(self._read())

    def _checksum(self, block: Block) -> int:
        lines = [record.with_text(record.text) for record in block.payload]
        text = "\n".join([*lines, *block.prefixes, ""]).encode()
        return checksum(text + bytes(block.opens) + (self.stamps(block) if self.stamps else b""))

    def _read(self) -> Iterator[Block]:
        if sum(map(is_standard_stream, [self.path, *self.beside.values()])) > 1:
            raise NmtkitError("Only one input can be standard input. Give the others as files.")
        first, arrivals = 0, self._arrivals()
        others = {
            name: read_lines(path, self._encoding(path)) for name, path in self.beside.items()
        }
        if "documents" in others:
            others["documents"] = map(normalize, others["documents"])
        for records in arrivals:
            lines = [record.text for record in records]
            own: dict[str, Any] = {
                name: list(islice(other, len(lines))) for name, other in others.items()
            }
            for name, found in own.items():
                if len(found) < len(lines):
                    total = first + len(lines) + sum(map(len, arrivals))
                    raise self._unequal(name, total, first + len(found))
            yield Block(first, lines, payload=records, **own)
            first += len(lines)
        for name, other in others.items():
            if surplus := sum(1 for _ in other):
                raise self._unequal(name, first, first + surplus)

    def _arrivals(self) -> Iterator[list[Record]]:
        path, layout, live = self.path, self.layout, not self.can_be_reread
        blocks = read_blocks(
            path,
            self._encoding(path),
            self.max_line_bytes,
            records=layout.in_records,
            verbatim=layout.column is not None,
        )
        reads: Iterable[Iterable[Record]] = read_records(path, blocks, layout, self.languages, live)
        for read in reads if live else [chain.from_iterable(reads)]:
            records, measured = tee(read)
            for block in in_blocks(each.before + each.text + each.after for each in measured):
                yield list(islice(records, len(block)))

    def _encoding(self, path: Path | None) -> str:
        return "utf-8" if path in self.stored else self.encoding

    def _unequal(self, name: str, lines: int, others: int) -> NmtkitError:
        return NmtkitError(
            f"{input_name(self.path)} has {counted(lines, 'line')} and {self.beside[name]} has "
            f"{others:,}. Give {_WANTED[name]}."
        )
