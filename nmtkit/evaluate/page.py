"""An analysis as one HTML page that needs no other file, and the charts on it."""

import logging
from collections.abc import Iterator
from itertools import chain, cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from nmtkit.evaluate import tables
from nmtkit.evaluate.analysis import RANKING_METRIC, Analysis
from nmtkit.evaluate.faults import FAULTS, differences
from nmtkit.pages import as_inline_svg, render, save_figure
from nmtkit.terminal import sanitize
from nmtkit.text.lines import open_output

# Okabe and Ito's colours, which colour-blind readers can tell apart; markers do that in print.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#888888")
MARKERS = "os^Dv"
GREY = "#8a919e"  # Shows on a light page and on a dark one.


logger = logging.getLogger(__name__)


def write_files(analysis: Analysis, plot: Path | None, page: Path | None) -> None:
    if plot:
        save_figure(_length_chart(analysis), plot, plot.suffix[1:].lower())
        logger.info("Wrote %s.", plot)
    if page:
        _write_page(analysis, page)
        logger.info("Wrote %s.", page)


def _write_page(analysis: Analysis, path: Path) -> None:
    pieces = render(
        "scores.html",
        sanitize=sanitize,
        systems=list(map(sanitize, analysis.systems)),
        comparison=tables.comparison(analysis),
        ranking=tables.ranking(analysis) if len(analysis.systems) > 1 else None,
        distributions=list(tables.distributions(analysis)),
        lengths=list(tables.by_length(analysis)),
        documents=list(tables.by_document(analysis)),
        distribution_chart=as_inline_svg(_distribution_chart(analysis)),
        length_chart=as_inline_svg(_length_chart(analysis)),
        metric=analysis.labels[RANKING_METRIC],
        line_count=analysis.texts.lines,
        faults=FAULTS,
        lines=_lines(analysis),
    )
    with open_output(path) as stream:
        stream.writelines(pieces)


def _lines(analysis: Analysis) -> Iterator[list[Any]]:
    """Each line's data for scores.js. They are arrays, since keys would enlarge the page."""
    texts = analysis.texts
    documents = {line: name for name, lines in analysis.documents.items() for line in lines}
    very_bad = list(map(analysis.very_bad, analysis.systems))
    for line, sentences in enumerate(zip(*analysis.sentences.values(), strict=True)):
        references = list(map(sanitize, texts.references_of(line)))
        translations = [sanitize(own[line]) for own in texts.systems.values()]
        if not any(chain(references, translations)):
            continue
        marks = {text: differences(references[0], text) for text in set(translations)}
        outputs = [
            [text, round(sentence.rank_value, 2), int(line in bad), sentence.faults, *marks[text]]
            for text, sentence, bad in zip(translations, sentences, very_bad, strict=True)
        ]
        source = sanitize(texts.source_of(line) or "")
        yield [line + 1, sanitize(documents.get(line, "")), source, references, outputs]


def _length_chart(analysis: Analysis) -> Figure:
    """The first metric against length, a line for each system."""
    unit, buckets = analysis.lengths
    metric, label = analysis.metrics[0], analysis.labels[analysis.metrics[0]]
    values = {
        system: np.array([analysis.value_on(system, metric, b.lines) for b in buckets], float)
        for system in analysis.systems
    }
    figure, axes = _chart(f"{label} by length", range(len(buckets)), values)
    axes.set(xlabel=f"{unit} (and lines of that length)", ylabel=label)
    axes.set_xticks(range(len(buckets)), [f"{b.label}\n({len(b.lines):,})" for b in buckets])
    axes.set(xlim=(-0.3, len(buckets) - 0.7), ylim=(0, max(1.1 * axes.dataLim.y1, 1)))
    return figure


def _distribution_chart(analysis: Analysis) -> Figure:
    label, edges, shares = analysis.labels[RANKING_METRIC], np.linspace(0, 100, 11), {}
    for system in analysis.systems:
        counts, _ = np.histogram([each.rank_value for each in analysis.worst_first(system)], edges)
        shares[system] = counts / max(int(counts.sum()), 1)
    figure, axes = _chart(f"Sentences by {label}", edges[1:] - 5, shares)
    axes.set(xlabel=f"sentence {label}", ylabel="share of sentences")
    axes.axvspan(0, analysis.config.bad_below, color="#cf2e2e", alpha=0.08, linewidth=0)
    axes.text(0.015, 0.94, "very bad", transform=axes.transAxes, fontsize=9)
    axes.set(xlim=(0, 100), ylim=(0, None), xticks=edges)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def _chart(title: str, across: ArrayLike, systems: dict[str, np.ndarray]) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6.4, 3.8))
    axes = figure.subplots()
    figure.subplots_adjust(bottom=0.2)
    axes.set_title(title, loc="left", fontsize=12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(GREY)
    axes.tick_params(color=GREY)
    axes.grid(axis="y", color=GREY, alpha=0.25)
    for values, colour, marker in zip(systems.values(), cycle(COLOURS), cycle(MARKERS)):
        axes.plot(across, values, color=colour, marker=marker, markersize=5, clip_on=False)
    # The legend is below the chart, where no line can run into it.
    columns = max(min(4, 60 // (6 + max(map(len, systems)))), 1)
    legend = figure.legend(
        axes.lines,
        ["-"] * len(systems),  # Set below, since a label that starts with _ would be left out.
        loc="upper center",
        bbox_to_anchor=(0.5, 0.04),
        ncols=columns,
        frameon=False,
    )
    for text, system in zip(legend.get_texts(), systems, strict=True):
        text.set_text(sanitize(system))
    return figure, axes
