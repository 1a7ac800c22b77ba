"""The input of `translate`, as numbered blocks of lines."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, tee, zip_longest
from pathlib import Path
from typing import NamedTuple

from nmtkit.checksums import checksum
from nmtkit.config.translation import FormatConfig
from nmtkit.data.manifest import Corpus, DataFolder
from nmtkit.errors import NmtkitError
from nmtkit.jobs.records import Record, read_records
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.text.documents import document_name
from nmtkit.text.languages import closest, locale_of
from nmtkit.text.lines import (
    changed,
    input_name,
    is_standard_stream,
    read_blocks,
    read_lines,
    refuse_shared_stdin,
)
from nmtkit.translate.pipeline import Pipeline
from nmtkit.translate.segments import (
    Segment,
    languages_of,
    line_blocks,
    picture_files,
    read_segments,
)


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


def refuse_other_data(data: Path, languages: tuple[str, str], pipeline: Pipeline) -> None:
    """Refuse data that is not in the model's languages, unless a flag chose those.

    A code such as `src` names no language, and fits any model.
    """
    config, direction = pipeline.config, pipeline.directions.to_pivot or pipeline.directions.default
    if not direction:
        return
    flags = config.source_lang, config.target_lang or config.pivot
    for flag, own, held in zip(flags, direction, languages, strict=False):
        is_named = locale_of(own) and locale_of(held)
        if not flag and is_named and not closest(held, [own], reading=True):
            raise NmtkitError(
                f"{data} holds {'-'.join(languages)}, and the model translates "
                f"{'-'.join(direction[:2])}. Use the model's own data, or give the text to -i."
            )


class Block(NamedTuple):
    records: list[Record]
    segments: list[Segment]  # One for each record.

    @property
    def first(self) -> int:
        return self.segments[0].number


class InputScan(NamedTuple):
    # The size of each block by its first line, in runs that need nothing from each other.
    runs: list[dict[int, int]]
    checksums: list[int]  # Of each block.


class Source(NamedTuple):
    path: Path | None
    beside: dict[str, Path]  # Files of prefixes, documents or images, with a line for each line.
    encoding: str
    layout: FormatConfig
    pipeline: Pipeline  # The one that will translate it.
    stored: Collection[Path] = ()  # Files of a data folder, which `encoding` does not apply to.

    @property
    def can_be_reread(self) -> bool:
        paths = [self.path, *self.beside.values()]
        return all(path and not is_standard_stream(path) and path.is_file() for path in paths)

    def scan(self) -> InputScan:
        """Read the whole input first, so that a fault near its end shows before hours are spent."""
        runs: list[dict[int, int]] = []
        checksums = []
        for block in self.blocks():
            if block.segments[0].context is not None:
                runs.append({})
            runs[-1][block.first] = len(block.records)
            checksums.append(self._checksum(block))
        return InputScan(runs, checksums)

    def verified_blocks(self, scan: InputScan) -> Iterator[Block]:
        """The blocks again, raising at the first that differs from what `scan` found."""
        for block, expected in zip_longest(self.blocks(), scan.checksums):
            if block is None or self._checksum(block) != expected:
                raise changed(" or ".join(map(str, [self.path, *self.beside.values()])))
            yield block

    def refuse_changes(self, scan: InputScan) -> None:
        for _ in self.verified_blocks(scan):
            pass

    def blocks(self) -> Iterator[Block]:
        """The input in blocks. A file's are full, and a pipe's hold what has arrived."""
        refuse_shared_stdin([self.path, *self.beside.values()])
        beside = {kind: (input_name(path), self._lines(kind)) for kind, path in self.beside.items()}
        arrivals, copy = tee(self._arrivals())
        texts = ([each.text for each in own] for own in arrivals)
        records = chain.from_iterable(copy)
        directions, name = self.pipeline.directions, input_name(self.path)
        for segments in read_segments(directions, name, texts, beside):
            yield Block(list(islice(records, len(segments))), segments)

    def _checksum(self, block: Block) -> int:
        lines = [record.with_text(record.text) for record in block.records]
        text = "\n".join([*lines, *(each.prefix for each in block.segments), ""]).encode()
        text += bytes(each.context is None for each in block.segments)
        if encoder := self.pipeline.pictures:
            text += b"".join(map(encoder.stamp, picture_files(block.segments).values()))
        return checksum(text)

    def _arrivals(self) -> Iterator[list[Record]]:
        path, layout, live = self.path, self.layout, not self.can_be_reread
        config = self.pipeline.config
        blocks = read_blocks(
            path,
            self._encoding(path),
            config.max_line_bytes,
            records=layout.in_records,
            verbatim=layout.column is not None,
        )
        languages = languages_of(self.pipeline.checkpoint, config)  # Which a header may name.
        reads: Iterable[Iterable[Record]] = read_records(path, blocks, layout, languages, live)
        for read in reads if live else [chain.from_iterable(reads)]:
            yield from line_blocks(read, Record.length)

    def _lines(self, kind: str) -> Iterator[str]:
        lines = read_lines(self.beside[kind], self._encoding(self.beside[kind]))
        return map(document_name, lines) if kind == "documents" else lines

    def _encoding(self, path: Path | None) -> str:
        return "utf-8" if path in self.stored else self.encoding
