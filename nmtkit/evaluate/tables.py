"""An analysis as tables, for the terminal and for the HTML page."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, product
from typing import NamedTuple, TextIO

from rich.cells import cell_len

from nmtkit.errors import counted
from nmtkit.evaluate.analysis import PERCENTILES, RANKING_METRIC, Analysis
from nmtkit.evaluate.faults import FAULTS, differences
from nmtkit.terminal import sanitize

SIGNIFICANT = 0.05
ABSENT = "-"
FILE_WIDTH = 120
TEST_NAMES = {"bs": "paired bootstrap", "ar": "approximate randomization"}


class ResultTable(NamedTuple):
    """The first column names the row, and the others hold figures."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    # For a page: the (row, column) of each best score, and the sentences that each column counts.
    best: Collection[tuple[int, int]] = ()
    filters: Sequence[str] = ()

    def __str__(self) -> str:
        rows = [[sanitize(row[0]), *row[1:]] for row in self.rows]
        rows.insert(0, list(map(sanitize, self.header)))
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = (_aligned(row, widths) for row in rows)
        return "\n".join([self.title, *lines, *map(sanitize, self.notes)])


def _aligned(row: Sequence[str], widths: Sequence[int]) -> str:
    room = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
    return "  ".join([row[0] + room[0], *map(str.__add__, room[1:], row[1:])]).rstrip()


def figure(value: float | None, decimals: int = 2) -> str:
    return ABSENT if value is None else f"{value:.{decimals}f}"


def p_value(p: float | None) -> str:
    return ABSENT + " " if p is None else f"{p:.4f}{'*' if p < SIGNIFICANT else ' '}"


def paired_test_note(test: str, baseline: str) -> str:
    return f"p: {TEST_NAMES[test]} against {baseline}; * marks p < {SIGNIFICANT}."


def comparison(analysis: Analysis) -> ResultTable:
    """The systems' scores in the order given, each tested against the first."""
    table = _scores(analysis, ranked=False)
    signatures = analysis.signatures(with_resampling=True)
    notes = [f"{analysis.labels[metric]}: {text}" for metric, text in signatures.items()]
    return table._replace(notes=[*table.notes, *notes])


def ranking(analysis: Analysis) -> ResultTable:
    """The systems' scores, best first by the first metric, each tested against the best."""
    table, first = _scores(analysis, ranked=True), analysis.metrics[0]
    rows = [[f"{analysis.rank(name, first)}. {name}", *cells] for name, *cells in table.rows]
    return table._replace(title=f"{table.title}, ranked by {analysis.labels[first]}", rows=rows)


def _scores(analysis: Analysis, ranked: bool) -> ResultTable:
    systems = analysis.best_first(analysis.metrics[0]) if ranked else analysis.systems
    estimated, several = bool(analysis.estimates[systems[0]]), len(systems) > 1
    tested = estimated and several and analysis.config.paired_test != "none"
    header, rows, best, notes = ["system"], [[system] for system in systems], set(), []
    for metric in analysis.metrics:
        header += [analysis.labels[metric], *["95% CI"] * estimated, *["p"] * tested]
        for place, (row, system) in enumerate(zip(rows, systems, strict=True)):
            rank = analysis.rank(system, metric)
            if several and rank == 1:
                best.add((place, len(row)))
            row.append(figure(analysis.scores[system][metric].value))
            if estimate := analysis.estimates[system].get(metric):
                p = estimate.p_against_best if ranked else estimate.p
                better = not ranked and rank < analysis.rank(systems[0], metric)
                arrow = " " if p is None or p >= SIGNIFICANT else "↑" if better else "↓"
                row += [f"±{estimate.ci:.2f}", *[p_value(p) + arrow] * tested]
    if tested:
        against = "the best, in bold" if ranked else systems[0]
        notes = [paired_test_note(analysis.config.paired_test, against) + " ↑ is better, ↓ worse."]
        notes += [_best_system_note(analysis, metric) for metric in analysis.metrics]
    return ResultTable(
        f"Scores on {counted(analysis.texts.lines, 'line')}", header, rows, notes, best
    )


def _best_system_note(analysis: Analysis, metric: str) -> str:
    best, *others = analysis.best_first(metric)
    close = [
        system
        for system in others
        if (analysis.estimates[system][metric].p_against_best or 0) >= SIGNIFICANT
    ]
    lead = "significantly ahead of " + ("every other system" if others[1:] else others[0])
    if close:
        lead = f"but not significantly ahead of {', '.join(close)}"
    return f"Best {analysis.labels[metric]}: {best}, {lead}."


def distributions(analysis: Analysis) -> Iterator[ResultTable]:
    found = {system: analysis.distribution(system) for system in analysis.systems}
    for metric, label in analysis.labels.items():
        rows = [
            [system, *(figure(each.percentiles[metric].get(rank), 1) for rank in PERCENTILES)]
            for system, each in found.items()
        ]
        header = ["system", *(f"{rank}%" for rank in PERCENTILES)]
        yield ResultTable(f"Percentiles of sentence {label}", header, rows)
    rows = [
        [
            system,
            f"{each.very_bad:,} ({each.very_bad_share:.1%})",
            *(ABSENT if lines is None else f"{lines:,}" for lines in each.faults.values()),
        ]
        for system, each in found.items()
    ]
    notes = [f"Very bad: {analysis.labels[RANKING_METRIC]} below {analysis.config.bad_below:g}."]
    if analysis.texts.sources is None:
        notes.append("Copied lines are found only with --source.")
    header, filters = ["system", "very bad", *FAULTS.values()], ["very_bad", *FAULTS]
    yield ResultTable("Lines with faults", header, rows, notes, filters=filters)


def by_length(analysis: Analysis) -> Iterator[ResultTable]:
    unit, buckets = analysis.lengths
    return _by_group(analysis, "length", unit, {each.label: each.lines for each in buckets})


def by_document(analysis: Analysis) -> Iterator[ResultTable]:
    return _by_group(analysis, "document", "document", analysis.documents)


def _by_group(
    analysis: Analysis, what: str, heading: str, groups: dict[str, list[int]]
) -> Iterator[ResultTable]:
    """One system's metrics fit in one table. Several systems get a table for each metric."""
    if len(analysis.systems) == 1:
        layouts = [("Scores", analysis.metrics, [analysis.labels[m] for m in analysis.metrics])]
    else:
        layouts = [(analysis.labels[m], [m], analysis.systems) for m in analysis.metrics]
    for title, metrics, columns in layouts if groups else ():
        cells = list(product(analysis.systems, metrics))
        rows = [
            [name, f"{len(lines):,}", *(figure(analysis.value_on(*cell, lines)) for cell in cells)]
            for name, lines in groups.items()
        ]
        yield ResultTable(f"{title} by {what}", [heading, "lines", *columns], rows)


def print_tables(analysis: Analysis, stream: TextIO) -> None:
    """Print the tables that the flags ask for."""
    config = analysis.config
    if analysis.wants_estimates:
        print(comparison(analysis), file=stream)
    for table in chain(
        distributions(analysis) if config.distribution else (),
        by_length(analysis) if config.by_length else (),
        by_document(analysis),
    ):
        print(f"\n{table}", file=stream)
    if config.worst:
        _print_worst(analysis, stream)


def _print_worst(analysis: Analysis, stream: TextIO) -> None:
    """Each system's worst sentences beside the reference, with their differences in colour."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Span, Text

    texts = analysis.texts
    console = Console(file=stream, width=None if stream.isatty() else FILE_WIDTH)
    for system in analysis.systems:
        table = Table(box=box.HORIZONTALS, show_edge=False, show_lines=True, pad_edge=False)
        table.expand = True
        for heading in "line", analysis.labels[RANKING_METRIC]:
            table.add_column(heading, justify="right", no_wrap=True)
        for heading in [*["source"] * bool(texts.sources), "reference", "translation"]:
            table.add_column(heading, overflow="fold", ratio=1)
        for line, values, faults in analysis.worst_first(system)[: analysis.config.worst]:
            reference = sanitize(texts.references[0][line])
            translation = sanitize(texts.systems[system][line])
            missed, added = differences(reference, translation)
            marked = Text(translation, spans=[Span(*stretch, "red") for stretch in added])
            notes = [Text(f"({FAULTS[fault]})", "italic yellow") for fault in faults]
            table.add_row(
                str(line + 1),
                f"{values[RANKING_METRIC]:.1f}",
                *([Text(sanitize(texts.sources[line]))] if texts.sources else []),
                Text(reference, spans=[Span(*stretch, "green") for stretch in missed]),
                Text("\n").join([marked, *notes] if translation else notes),
            )
        console.print(Text(f"\nWorst sentences of {sanitize(system)}"))
        console.print(table)
