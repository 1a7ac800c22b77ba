"""Each system's worst sentences, beside the reference."""

from collections.abc import Iterable
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nmtkit.evaluate.differences import Stretch, differences
from nmtkit.evaluate.faults import FAULTS
from nmtkit.evaluate.findings import RANKING_METRIC, Findings
from nmtkit.terminal import sanitize

FILE_WIDTH = 120


def print_worst(findings: Findings, stream: TextIO) -> None:
    console = Console(file=stream, width=None if stream.isatty() else FILE_WIDTH)
    for system in findings.systems:
        console.print(Text(f"\nWorst sentences of {sanitize(system)}"))
        console.print(_table(findings, system))


def _table(findings: Findings, system: str) -> Table:
    texts = findings.texts
    table = Table(box=box.HORIZONTALS, show_edge=False, show_lines=True, pad_edge=False)
    table.expand = True
    for heading in "line", findings.labels[RANKING_METRIC]:
        table.add_column(heading, justify="right", no_wrap=True)
    for heading in [*["source"] * bool(texts.sources), "reference", "translation"]:
        table.add_column(heading, overflow="fold", ratio=1)
    for sentence in findings.ranked(system)[: findings.config.worst]:
        line = sentence.line
        reference = sanitize(texts.references[0][line])
        translation = sanitize(texts.systems[system][line])
        missed, added = differences(reference, translation)
        shown = [_marked(translation, added, "red")] if translation else []
        shown += [Text(f"({FAULTS[fault]})", "italic yellow") for fault in sentence.faults]
        table.add_row(
            str(line + 1),
            f"{sentence.rank_value:.1f}",
            *([Text(sanitize(texts.sources[line]))] if texts.sources else []),
            _marked(reference, missed, "green"),
            Text("\n").join(shown),
        )
    return table


def _marked(text: str, stretches: Iterable[Stretch], style: str) -> Text:
    marked = Text(text)
    for start, end in stretches:
        marked.stylize(style, start, end)
    return marked
