"""A whole run of `translate`: streamed, or from file to file in a way that survives a kill."""

import hashlib
import logging
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path

from nmtkit.config.translation import ShardConfig
from nmtkit.errors import NmtkitError
from nmtkit.files import is_plain_file_name, locked
from nmtkit.text.lines import is_standard_stream, open_output
from nmtkit.translation.dispatch import BLOCK_LINES
from nmtkit.translation.formats import Formatter, Written
from nmtkit.translation.journal import Journal
from nmtkit.translation.ranks import Ranks
from nmtkit.translation.source import Source, Survey
from nmtkit.translation.translator import Translator

log = logging.getLogger(__name__)

# Given the total lines, if known, and those already done: a function to call with further ones.
Progress = Callable[[int | None, int], AbstractContextManager[Callable[[int], None]]]
REPORT_HEADER = "line\treason\tsource\ttranslation\n"


@dataclass
class Summary:
    lines: int = 0
    tokens: int = 0
    suspect_lines: int = 0
    suspicions: Counter[str] = field(default_factory=Counter)
    started: float = field(default_factory=time.monotonic)

    def add(self, written: Written) -> None:
        self.lines += written.lines
        self.tokens += written.tokens
        self.suspect_lines += written.report.count("\n")
        self.suspicions.update(written.suspicions)

    def __str__(self) -> str:
        kinds = ", ".join(f"{kind}: {count:,}" for kind, count in self.suspicions.most_common())
        return (
            f"Translated {self.lines:,} line{'s' * (self.lines != 1)} ({self.tokens:,} tokens) "
            f"in {time.monotonic() - self.started:.1f} s. Suspect lines: {self.suspect_lines:,}"
            + (f" ({kinds})." if kinds else ".")
        )


@dataclass(frozen=True)
class Job:
    translator: Translator
    source: Source
    output: Path | None
    report: Path | None
    shard: ShardConfig
    ranks: Ranks
    progress: Progress

    def run(self) -> None:
        summary = Summary()
        survey = self.source.survey() if self.source.can_be_reread else None
        output = self.output
        if survey and output and not is_standard_stream(output) and is_plain_file_name(output):
            self._run_resumably(survey, output, summary)
        elif self.ranks.size > 1:
            raise NmtkitError("Under torchrun, give files to both -i and -o.")
        elif not survey and self.shard.num_shards > 1:
            raise NmtkitError("--num-shards must count the lines first, so give a file to -i.")
        else:
            firsts = self._own_blocks(survey) if survey else None
            with self.progress(len(_lines_of(firsts)) if firsts else None, 0) as advance:
                wanted = firsts.__contains__ if firsts is not None else lambda _: True
                self._write(self._translate(wanted, advance), summary)
        if self.ranks.number == 0:
            log.info("%s", summary)

    def _run_resumably(self, survey: Survey, output: Path, summary: Summary) -> None:
        firsts, ranks = self._own_blocks(survey), self.ranks
        journal = Journal(output, self._fingerprint(survey))
        with ExitStack() as stack:
            if ranks.number == 0:
                journal.root.mkdir(parents=True, exist_ok=True)
                busy = f"Another nmtkit is writing {output}. Give each job an output of its own."
                stack.enter_context(locked(journal.root / "lock", busy))
            ranks.wait_for_all()
            done = journal.index().keys()
            if ranks.number == 0:
                _say_where_it_starts(journal, sum(_size(f, survey) for f in firsts if f in done))
            own = firsts[ranks.number :: ranks.size]
            sizes = {first: _size(first, survey) for first in own}
            already = sum(size for first, size in sizes.items() if first in done)
            with (
                journal.appending() as append,
                self.progress(sum(sizes.values()), already) as advance,
            ):
                for written in self._translate((sizes.keys() - done).__contains__, advance):
                    append(written)
            if self.source.survey() != survey:
                journal.remove()
                raise NmtkitError(f"{self.source.path} changed while it was read. Run this again.")
            ranks.wait_for_all()
            if ranks.number == 0:
                self._write(journal.read(firsts), summary)
                journal.remove()

    def _own_blocks(self, survey: Survey) -> range:
        """The first line of each block in this shard."""
        blocks, shard = -(-survey.lines // BLOCK_LINES), self.shard
        start, stop = (blocks * n // shard.num_shards for n in (shard.shard_id, shard.shard_id + 1))
        return range(start * BLOCK_LINES, min(stop * BLOCK_LINES, survey.lines), BLOCK_LINES)

    def _translate(
        self, wanted: Callable[[int], bool], advance: Callable[[int], None]
    ) -> Iterator[Written]:
        formatter = Formatter(self.translator.config, self.source.layout)
        blocks = (block for block in self.source.blocks() if wanted(block.first))
        with closing(self.translator.translate_blocks(blocks)) as translated:
            for block, translations in translated:
                yield formatter.write(block, translations)
                advance(len(block.lines))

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

    def _fingerprint(self, survey: Survey) -> str:
        """Changes with anything that could change the output."""
        translator, backend = self.translator, self.translator.engine.backend
        settings = asdict(translator.config) | {"precision": backend.precision}
        del settings["threads"], settings["device"]
        if backend.precision == "int8":
            del settings["batch_size"]
        models = [
            (
                checkpoint.config,
                checkpoint.max_source_length,
                [tokenizer.fingerprint for tokenizer in checkpoint.tokenizers],
                [
                    (name, zlib.crc32(values.data))
                    for name, values in sorted(checkpoint.weights.items())
                ],
            )
            for checkpoint in translator.checkpoints
        ]
        terms = translator.glossary and translator.glossary.terms
        facts = (
            version("nmtkit"),
            survey,
            self.source.layout,
            settings,
            translator.direction,
            models,
            terms,
        )
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _size(first: int, survey: Survey) -> int:
    return min(BLOCK_LINES, survey.lines - first)


def _lines_of(firsts: range) -> range:
    return range(firsts.start, firsts.stop)


def _say_where_it_starts(journal: Journal, lines_done: int) -> None:
    if lines_done:
        log.info("Going on after %s lines, which an earlier run finished.", f"{lines_done:,}")
    elif journal.has_other_work():
        log.info("The input, model or settings changed since the unfinished run: starting again.")
