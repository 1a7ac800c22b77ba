"""Scores as charts, for a file or for a page."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from nmtkit.evaluate.analysis import RANKING_METRIC, Analysis
from nmtkit.terminal import sanitize

# Okabe and Ito's colours, which colour-blind readers can tell apart; markers do that in print.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#888888")
MARKERS = "os^Dv"
GREY = "#8a919e"  # Shows on a light page and on a dark one.


def length_chart(analysis: Analysis) -> Figure:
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


def distribution_chart(analysis: Analysis) -> Figure:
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
