"""Findings as tables of text, the same for a terminal and a page."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from nmtkit.errors import counted
from nmtkit.evaluate.faults import FAULTS
from nmtkit.evaluate.findings import PERCENTILES, RANKING_METRIC, Findings
from nmtkit.terminal import sanitize

SIGNIFICANT = 0.05
ABSENT = "-"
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


def comparison(findings: Findings) -> ResultTable:
    """In the order given, each tested against the first."""
    table = _scores(findings, ranked=False)
    signatures = findings.signatures(with_resampling=True)
    notes = [f"{findings.labels[metric]}: {text}" for metric, text in signatures.items()]
    return table._replace(notes=[*table.notes, *notes])


def ranking(findings: Findings) -> ResultTable:
    """Best first by the first metric, each tested against the best by each metric."""
    table, first = _scores(findings, ranked=True), findings.metrics[0]
    rows = [[f"{findings.ranks[name][first]}. {name}", *cells] for name, *cells in table.rows]
    return table._replace(title=f"{table.title}, ranked by {findings.labels[first]}", rows=rows)


def _scores(findings: Findings, ranked: bool) -> ResultTable:
    systems = findings.best_first(findings.metrics[0]) if ranked else findings.systems
    estimated, several = bool(findings.estimates[systems[0]]), len(systems) > 1
    tested = estimated and several and findings.config.paired_test != "none"
    header, rows, best, notes = ["system"], [[system] for system in systems], set(), []
    for column, metric in enumerate(findings.metrics):
        header += [findings.labels[metric], *["95% CI"] * estimated, *["p"] * tested]
        for place, (row, system) in enumerate(zip(rows, systems, strict=True)):
            rank = findings.ranks[system][metric]
            if several and rank == 1:
                best.add((place, len(row)))
            row.append(figure(findings.scores[system][column].value))
            if estimate := findings.estimates[system].get(metric):
                p = estimate.p_against_best if ranked else estimate.p
                better = not ranked and rank < findings.ranks[systems[0]][metric]
                arrow = " " if p is None or p >= SIGNIFICANT else "↑" if better else "↓"
                row += [f"±{estimate.ci:.2f}", *[p_value(p) + arrow] * tested]
    if tested:
        against = "the best, in bold" if ranked else systems[0]
        notes = [paired_test_note(findings.config.paired_test, against) + " ↑ is better, ↓ worse."]
        notes += [_verdict(findings, metric) for metric in findings.metrics]
    return ResultTable(
        f"Scores on {counted(findings.texts.lines, 'line')}", header, rows, notes, best
    )


def _verdict(findings: Findings, metric: str) -> str:
    best, *others = findings.best_first(metric)
    close = [
        system
        for system in others
        if (findings.estimates[system][metric].p_against_best or 0) >= SIGNIFICANT
    ]
    lead = "significantly ahead of " + ("every other system" if others[1:] else others[0])
    if close:
        lead = f"but not significantly ahead of {', '.join(close)}"
    return f"Best {findings.labels[metric]}: {best}, {lead}."


def distributions(findings: Findings) -> Iterator[ResultTable]:
    found = {system: findings.distribution(system) for system in findings.systems}
    for metric, label in findings.labels.items():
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
    notes = [f"Very bad: {findings.labels[RANKING_METRIC]} below {findings.config.bad_below:g}."]
    if findings.texts.sources is None:
        notes.append("Copied lines are found only with --source.")
    header, filters = ["system", "very bad", *FAULTS.values()], ["very_bad", *FAULTS]
    yield ResultTable("Lines with faults", header, rows, notes, filters=filters)


def by_length(findings: Findings) -> Iterator[ResultTable]:
    unit, buckets = findings.lengths
    return _by_group(findings, "length", unit, [(each.label, each.lines) for each in buckets])


def by_document(findings: Findings) -> Iterator[ResultTable]:
    return _by_group(findings, "document", "document", findings.documents.items())


def _by_group(
    findings: Findings, what: str, heading: str, groups: Iterable[tuple[str, list[int]]]
) -> Iterator[ResultTable]:
    """One system's metrics fit in one table. Several systems get a table for each metric."""
    scored = [
        (name, len(lines), [findings.values_on(system, lines) for system in findings.systems])
        for name, lines in groups
    ]
    if len(findings.systems) == 1:
        layouts = [("Scores", findings.metrics, [findings.labels[m] for m in findings.metrics])]
    else:
        layouts = [(findings.labels[m], [m], findings.systems) for m in findings.metrics]
    for title, metrics, columns in layouts:
        rows = [
            [name, f"{lines:,}", *(figure(own[metric]) for own in values for metric in metrics)]
            for name, lines, values in scored
        ]
        yield ResultTable(f"{title} by {what}", [heading, "lines", *columns], rows)
