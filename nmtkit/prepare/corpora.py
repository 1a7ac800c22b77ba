"""Finding and reading each corpus: a file for each language, or one table."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import product, tee
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, Self

from nmtkit.config.preparation import IMAGES, CorpusConfig, Languages, TrainingText
from nmtkit.errors import NmtkitError
from nmtkit.files import exists
from nmtkit.parallel import in_blocks
from nmtkit.text.headings import Headings
from nmtkit.text.lines import (
    changed,
    input_name,
    is_standard_stream,
    read_blocks,
    read_lines,
    read_parallel,
    side_by_side,
)

_COMPRESSIONS = ("", ".gz", ".xz", ".zst", ".bz2")
_TABLES = ("tsv", "csv")

logger = logging.getLogger(__name__)

Pair = tuple[str, ...]  # A source, a target, and a line of each side file.


class MissingText(NmtkitError):
    """There are no files or columns of the name that was looked for."""


@dataclass(frozen=True)
class ParallelText:
    paths: tuple[Path, ...]
    languages: Languages
    encoding: str
    columns: tuple[int, int] | None = (0, 1)  # Of a table without a header, if they are known.
    side_files: tuple[Path, ...] = ()  # Each has a line for each pair.
    original: str = ""  # What messages call a copy.
    # From earlier passes.
    _notices: set[str] = field(default_factory=set)
    _digests: set[int] = field(default_factory=set)

    @classmethod
    def find(cls, prefix: str, languages: Languages, encoding: str) -> Self:
        names = [f"{prefix}.{language}" for language in languages]
        source, target = map(_find_file, names)
        if source and target:
            return cls((source, target), languages, encoding)
        stem, _, language = prefix.removesuffix(_compression(prefix)).rpartition(".")
        if language in languages and all(_find_file(f"{stem}.{each}") for each in languages):
            raise NmtkitError(f"{prefix} is one side of a corpus. Give the prefix alone: {stem}")
        # A name that was given in full is not passed over for NAME.csv.
        for name in f"{prefix}.tsv", prefix, f"{prefix}.csv":
            if table := _find_file(name):
                return cls((table,), languages, encoding)
        missing = [name for name, path in zip(names, (source, target), strict=True) if not path]
        raise MissingText(
            f"Cannot find {' or '.join(missing)}, plain or compressed, nor {prefix}.tsv or .csv. "
            "Give the files' name up to the language code, or a TSV or CSV file."
        )

    @classmethod
    def find_among_pairs(cls, prefix: str, languages: Languages, encoding: str) -> Self:
        """As `find`, for --pairs. Files named for the pair, as fairseq's are, come first."""
        for named, columns in (languages, (0, 1)), (languages[::-1], (1, 0)):
            own = f"{prefix}.{'-'.join(named)}"
            if any(_find_file(f"{own}.{ending}") for ending in (*languages, *_TABLES)):
                return replace(cls.find(own, languages, encoding), columns=columns)
        text = cls.find(prefix, languages, encoding)
        if not all(map(Path.is_file, text.paths)):
            raise NmtkitError(f"{text} may be read for several pairs, so it cannot be a pipe.")
        text = replace(text, columns=None)
        next(iter(text), None)  # A table may lack this pair.
        return text

    def with_side_file(self, suffix: str, purpose: str) -> Self:
        name = str(self.paths[0]).removesuffix(_compression(str(self.paths[0])))
        endings = self.languages[:1] if self.paths[1:] else _TABLES
        stem = min((name.removesuffix(f".{ending}") for ending in endings), key=len)
        if not (path := _find_file(f"{stem}.{suffix}")):
            raise NmtkitError(f"Cannot find {stem}.{suffix}, which must give {purpose}.")
        return replace(self, side_files=(*self.side_files, path))

    def __str__(self) -> str:
        return self.original or " and ".join(map(input_name, self.paths))

    def __iter__(self) -> Iterator[Pair]:
        if self.paths[1:]:
            return read_parallel(self.paths + self.side_files, self.encoding)
        pairs = map(itemgetter(1), self._read_table())
        if not self.side_files:
            return pairs
        columns = [map(itemgetter(side), rows) for side, rows in enumerate(tee(pairs))]
        side_lines = [read_lines(path, self.encoding) for path in self.side_files]
        names = map(input_name, self.paths * 2 + self.side_files)
        return side_by_side(list(zip(names, [*columns, *side_lines], strict=True)))

    def verified(self) -> Iterator[Pair]:
        """The pairs. Raises at the end if they differ from those of an earlier pass."""
        digest = 0
        for block in in_blocks(self):
            digest = hash((digest, *block))
            yield from block
        self._digests.add(digest)
        if len(self._digests) > 1:
            raise changed(" or ".join(map(str, self.paths + self.side_files)))

    def rereadable(self, scratch: Path) -> "ParallelText":
        """This text, or a copy in `scratch` if it comes through a pipe."""
        paths = self.paths + self.side_files
        if all(path.is_file() and not is_standard_stream(path) for path in paths):
            return self
        return self.copied(self, scratch, 2 + len(self.side_files))

    def copied(self, rows: Iterable[Pair], scratch: Path, columns: int) -> "ParallelText":
        copies = tuple(scratch / str(number) for number in range(columns))
        with ExitStack() as stack:
            files = [stack.enter_context(path.open("wb")) for path in copies]
            for row in rows:
                for file, line in zip(files, row, strict=True):
                    file.write(f"{line}\n".encode())
        return ParallelText(copies[:2], self.languages, "utf-8", None, copies[2:], str(self))

    def numbered(self) -> Iterator[tuple[int, Pair]]:
        """Each pair with its line in the first side file, if there is one, or else in the text."""
        return enumerate(self, 1) if self.paths[1:] or self.side_files else self._read_table()

    def _read_table(self) -> Iterator[tuple[int, Pair]]:
        blocks = read_blocks(self.paths[0], self.encoding)
        table, columns = Headings(self.languages, self.columns).read(self.paths[0], blocks)
        if not columns:
            raise MissingText(
                f"{self} has no columns headed {' and '.join(self.languages)}. Head each column "
                f"with its language, or name a file for each pair, as in train.en-de.tsv."
            )
        if table.titles and table.title_notice not in self._notices:
            self._notices.add(table.title_notice)
            logger.info(table.title_notice)
        (source, target), needed = columns, max(columns) + 1
        width = table.dialect.width if table.header else 2
        for row in table:
            if len(cells := row.written) != width:
                if not row.filled:
                    cells = [""] * width
                elif len(cells) < needed or any(row.cells[width:]):
                    raise NmtkitError(
                        f"{self}, line {row.line}: expected {width} columns with "
                        f"{table.dialect.separator_name} between them, and found {len(cells)}. "
                        "Give a source and a target in each row, or head the columns to use with "
                        f"{' and '.join(self.languages)}."
                    )
            yield row.line, (table.text(cells[source]), table.text(cells[target]))


class TrainingCorpus(NamedTuple):
    """What one --trainpref holds for one language pair."""

    prefix: str
    weight: float
    text: ParallelText


def find_training(
    texts: list[TrainingText], config: CorpusConfig, encoding: str
) -> list[TrainingCorpus]:
    """The corpus for each prefix and language pair. Each prefix and each pair must have one."""
    found, missing = [], []
    for languages, (prefix, weight) in product(config.language_pairs, texts):
        try:
            found.append(TrainingCorpus(prefix, weight, _find(prefix, languages, config, encoding)))
        except MissingText as error:
            missing.append((prefix, languages, error))
    prefixes, covered = {each.prefix for each in found}, {each.text.languages for each in found}
    for prefix, languages, absence in missing:
        if prefix not in prefixes or languages not in covered:
            raise absence
        logger.info(f"{prefix} has no text for {'-'.join(languages)}.")
    return found


def read_evaluation(
    prefixes: dict[str, str],
    config: CorpusConfig,
    encoding: str,
    read: Callable[[ParallelText], Iterator[Pair]],
) -> dict[Languages, dict[str, list[Pair]]]:
    """Each pair's splits, by name. Only `valid` and `test` must have text for every pair."""
    splits: dict[Languages, dict[str, list[Pair]]] = {pair: {} for pair in config.language_pairs}
    for name, prefix in prefixes.items():
        missing: list[str] = []
        for languages, own in splits.items():
            try:
                own[name] = list(read(text := _find(prefix, languages, config, encoding)))
            except MissingText:
                if name in ("valid", "test") or len(missing) + 1 == len(splits):
                    raise
                missing.append("-".join(languages))
                continue
            if not own[name]:
                raise NmtkitError(f"There are no lines in {text}. Give other files, or none.")
        if missing:
            logger.info(f"{prefix} has no text for {', '.join(missing)}.")
    return splits


def _find(prefix: str, languages: Languages, config: CorpusConfig, encoding: str) -> ParallelText:
    find = ParallelText.find_among_pairs if config.pairs else ParallelText.find
    text = find(prefix, languages, encoding)
    if config.context:
        text = text.with_side_file("docs", "each line's document for --context")
    if config.images and not config.captions:
        text = text.with_side_file(IMAGES, "each line's picture for --images")
    return text


def _compression(name: str) -> str:
    return max(filter(name.endswith, _COMPRESSIONS))


def _find_file(name: str) -> Path | None:
    for path in (Path(name + suffix) for suffix in _COMPRESSIONS):
        if is_standard_stream(path) or (exists(path) and not path.is_dir()):
            return path
    return None
