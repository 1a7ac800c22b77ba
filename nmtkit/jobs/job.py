"""A whole run of `translate`: streamed, or between files with a journal that survives a kill."""

import hashlib
import json
import logging
import os
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path

from nmtkit.checksums import checksum, damaged
from nmtkit.config.translation import ShardConfig
from nmtkit.distributed import Ranks
from nmtkit.errors import NmtkitError, counted
from nmtkit.files import PRIVATE, claimed, clear, is_plain_file_name, real_path, subfolders
from nmtkit.jobs.formats import REPORT_HEADER, Formatter, Summary, Written
from nmtkit.jobs.source import Block, InputScan, Source
from nmtkit.parallel import with_inputs
from nmtkit.terminal import Advance, progress
from nmtkit.text.documents import Context
from nmtkit.text.lines import is_standard_stream, open_output
from nmtkit.translate.pipeline import Translated
from nmtkit.translate.segments import following
from nmtkit.translate.translator import Translator
from nmtkit.version import VERSION

logger = logging.getLogger(__name__)


class Journal:
    """OUTPUT.nmtkit-partial/FINGERPRINT/ holds a file of JSON lines for each process that ran.

    Files are only appended to, so a kill costs at most a torn last line. Each line begins with its
    checksum, and one that is torn or damaged is passed over.
    """

    def __init__(self, output: Path, translator: Translator, source: object) -> None:
        """The repr of `source` identifies the input, so it must change when that does."""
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


@dataclass(frozen=True)
class Job:
    translator: Translator
    source: Source
    output: Path | None
    report: Path | None
    shard: ShardConfig
    ranks: Ranks

    def run(self) -> None:
        summary = Summary()
        scan = self.source.scan() if self.source.can_be_reread else None
        output = self.output
        if scan and output and not is_standard_stream(output) and is_plain_file_name(output):
            self._run_resumably(scan, output, summary)
        elif self.ranks.count > 1:
            raise NmtkitError("Under torchrun, give files to both -i and -o.")
        elif not scan and self.shard.num_shards > 1:
            raise NmtkitError("--num-shards must count the lines first, so give a file to -i.")
        else:
            sizes = _joined(self._shard(scan)) if scan else None
            with self._progress(sum(sizes.values()) if sizes else None, 0) as advance:
                self._write(self._translate(scan, sizes, advance, {}), summary)
        if self.ranks.leads:
            logger.info("%s", summary)

    def _run_resumably(self, scan: InputScan, output: Path, summary: Summary) -> None:
        runs, ranks = self._shard(scan), self.ranks
        sizes, own_runs = _joined(runs), runs[ranks.index :: ranks.count]
        journal = Journal(output, self.translator, (scan, self.source.layout))
        with journal.claimed() if ranks.leads else nullcontext():
            ranks.wait_for_all()
            done = journal.index().keys() & sizes.keys()
            if ranks.leads:
                _log_resumption(journal, sum(sizes[first] for first in done))
            own = _joined(own_runs)
            contexts = _contexts(journal, own_runs, done)
            already = sum(own[first] for first in done & own.keys())
            with (
                journal.appending() as append,
                self._progress(sum(own.values()), already) as advance,
            ):
                for written in self._translate(scan, own.keys() - done, advance, contexts):
                    append(written)
            ranks.wait_for_all()
            if ranks.leads:
                self._write(journal.read(sizes), summary)
                journal.remove()

    def _progress(self, total: int | None, done: int) -> AbstractContextManager[Advance]:
        on_terminal = is_standard_stream(self.output) and sys.stdout.isatty()
        return progress("Translating", total, done=done, hidden=on_terminal or not self.ranks.leads)

    def _shard(self, scan: InputScan) -> list[dict[int, int]]:
        """The runs of blocks that fall to this job."""
        count, shard = len(scan.runs), self.shard
        start, stop = (count * n // shard.num_shards for n in (shard.shard_id, shard.shard_id + 1))
        return scan.runs[start:stop]

    def _translate(
        self,
        scan: InputScan | None,
        firsts: Container[int] | None,
        advance: Advance,
        contexts: dict[int, Context],
    ) -> Iterator[Written]:
        """The blocks that begin at these lines, or all of them."""
        formatter = Formatter(self.translator.config, self.source.layout)

        def translate(blocks: Iterable[Block]) -> Iterator[Translated]:
            segments = (following(contexts.get(each.first), each.segments) for each in blocks)
            return self.translator.translate_segments(segments, live=True)

        blocks = self.source.verified_blocks(scan) if scan else self.source.blocks()
        wanted = (block for block in blocks if firsts is None or block.first in firsts)
        with closing(with_inputs(translate, wanted)) as results:
            for block, translated in results:
                yield formatter.write(block, translated)
                advance(len(block.records))
        if scan:  # After a late change to the input, `make` would think the output up to date.
            self.source.refuse_changes(scan)

    def _write(self, blocks: Iterable[Written], summary: Summary) -> None:
        with ExitStack() as stack:
            output = stack.enter_context(open_output(self.output))
            if report := self.report and stack.enter_context(open_output(self.report)):
                report.write(REPORT_HEADER)
            for written in blocks:
                output.write(written.output)
                output.flush()
                if report:
                    report.write(written.report)
                summary.add(written)


def _joined(runs: Iterable[dict[int, int]]) -> dict[int, int]:
    return {first: size for run in runs for first, size in run.items()}


def _contexts(
    journal: Journal, runs: Iterable[dict[int, int]], done: Container[int]
) -> dict[int, Context]:
    """The context for each block at which an earlier run stopped within a document."""
    neighbours = (pair for run in runs for pair in pairwise(run))
    stops = {last: first for last, first in neighbours if last in done and first not in done}
    return (
        {stops[written.first]: written.context for written in journal.read(stops)} if stops else {}
    )


def _log_resumption(journal: Journal, lines_done: int) -> None:
    if journal.has_damage:
        logger.info("Some of the unfinished run's work is damaged, and will be done again.")
    if lines_done:
        logger.info(
            "Going on after %s, which an earlier run finished.", counted(lines_done, "line")
        )
    elif journal.has_other_work():
        logger.info(
            "The input, model or settings changed since the unfinished run: starting again."
        )


def _describe(translator: Translator) -> Iterator[object]:
    """Everything about a translator that could change its output."""
    precision = translator.engine.backend.precision
    ignored = {"threads", "device", "batch_size"} if precision == "int8" else {"threads", "device"}
    yield {name: value for name, value in asdict(translator.config).items() if name not in ignored}
    glossary, dictionary = translator.pipeline.glossary, translator.pipeline.dictionary
    yield precision, glossary and glossary.terms, dictionary and dictionary.words
    for checkpoint in translator.checkpoints:
        yield checkpoint.config, checkpoint.max_source_length, checkpoint.context
        yield checkpoint.directions, checkpoint.languages, checkpoint.tags
        yield [tokenizer.fingerprint for tokenizer in checkpoint.tokenizers]
        yield checkpoint.weight_checksums()


def _with_checksum(entry: bytes) -> bytes:
    return b"%08x %s\n" % (checksum(entry), entry)


def _parse(line: bytes) -> Written | None:
    entry = line.partition(b" ")[2].removesuffix(b"\n")
    return Written(*json.loads(entry)) if line == _with_checksum(entry) else None
