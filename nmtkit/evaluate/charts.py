"""Scores as pictures, for a file or for a page."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from nmtkit.evaluate.findings import RANKING_METRIC, Findings
from nmtkit.terminal import sanitize

# Okabe and Ito's colours, which colour-blind readers can tell apart; markers do that in print.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#888888")
MARKERS = "os^Dv"
GREY = "#8a919e"  # Shows on a light page and on a dark one.


def length_chart(findings: Findings) -> Figure:
    """The first metric against length, a line for each system."""
    unit, buckets = findings.lengths
    metric, label = findings.metrics[0], findings.labels[findings.metrics[0]]
    figure, axes = _chart(f"{label} by length", f"{unit} (and lines of that length)", label)
    for system, colour, marker in zip(findings.systems, cycle(COLOURS), cycle(MARKERS)):
        values = np.array([findings.values_on(system, b.lines)[metric] for b in buckets], float)
        axes.plot(values, color=colour, marker=marker, markersize=5, clip_on=False)
    axes.set_xticks(range(len(buckets)), [f"{b.label}\n({len(b.lines):,})" for b in buckets])
    axes.set(xlim=(-0.3, len(buckets) - 0.7), ylim=(0, max(1.1 * axes.dataLim.y1, 1)))
    _add_legend(figure, axes, findings.systems)
    return figure


def distribution_chart(findings: Findings) -> Figure:
    label = findings.labels[RANKING_METRIC]
    figure, axes = _chart(f"Sentences by {label}", f"sentence {label}", "share of sentences")
    edges = np.linspace(0, 100, 11)
    for system, colour, marker in zip(findings.systems, cycle(COLOURS), cycle(MARKERS)):
        counts, _ = np.histogram([each.rank_value for each in findings.ranked(system)], edges)
        shares = counts / max(counts.sum(), 1)
        axes.plot(edges[1:] - 5, shares, color=colour, marker=marker, markersize=5, clip_on=False)
    axes.axvspan(0, findings.config.bad_below, color="#cf2e2e", alpha=0.08, linewidth=0)
    axes.text(0.015, 0.94, "very bad", transform=axes.transAxes, fontsize=9)
    axes.set(xlim=(0, 100), ylim=(0, None), xticks=edges)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _add_legend(figure, axes, findings.systems)
    return figure


def _chart(title: str, across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6.4, 3.8))
    axes = figure.subplots()
    figure.subplots_adjust(bottom=0.2)
    axes.set_title(title, loc="left", fontsize=12)
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(GREY)
    axes.tick_params(color=GREY)
    axes.grid(axis="y", color=GREY, alpha=0.25)
    return figure, axes


def _add_legend(figure: Figure, axes: Axes, systems: Sequence[str]) -> None:
    """Below the chart, where no line can run into it."""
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
