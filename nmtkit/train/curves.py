"""The learning curves of a run, as a picture."""

from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from nmtkit.files import staged
from nmtkit.train.metrics_log import Entry, validation_sets

TRAINING, VALIDATION, RATE = "#1f77b4", "#d95f02", "#777777"
FURTHER_SETS = "#1b9e77", "#7570b3", "#e7298a", "#a6761d"


def draw_curves(entries: list[Entry], path: Path) -> None:
    figure = Figure(figsize=(11, 3.6), dpi=110)
    loss, bleu, rate = figure.subplots(1, 3, sharex=True, width_ratios=(3, 3, 2))
    # Fixed margins: a layout engine would draw everything twice.
    figure.subplots_adjust(left=0.045, right=0.985, bottom=0.15, top=0.9, wspace=0.24)
    _plot(loss, entries, "loss", color=TRAINING, label="training")
    further = list(dict.fromkeys(name for each in entries for name in validation_sets(each)[1:]))
    label = "valid" if further else "validation"
    _plot(loss, entries, "valid_loss", color=VALIDATION, marker="o", label=label)
    for name, color in zip(further, cycle(FURTHER_SETS)):
        _plot(loss, entries, f"{name}_loss", color=color, marker="o", label=name)
        _plot(bleu, entries, f"{name}_bleu", color=color, marker="o")
    loss.legend(frameon=False, loc="upper right")
    if scores := _plot(bleu, entries, "valid_bleu", color=VALIDATION, marker="o"):
        caption = "valid: " * bool(further) + f"last {scores[-1]:.1f}, highest {max(scores):.1f}"
        bleu.text(0.97, 0.05, caption, ha="right", transform=bleu.transAxes)
    _plot(rate, entries, "lr", color=RATE)
    titles = {loss: "Loss (nats a token)", bleu: "Validation BLEU (greedy)", rate: "Learning rate"}
    for axes, title in titles.items():
        axes.set_title(title, loc="left", fontsize=11)
        axes.set(xlabel="update", xlim=(0, None), ylim=(None if axes is loss else 0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.25)
    with staged(path) as partial:
        figure.savefig(partial)


def _plot(axes: Axes, entries: list[Entry], key: str, **style: Any) -> list[float]:
    known = [entry for entry in entries if entry.get(key) is not None]
    values = [entry[key] for entry in known]
    updates = [entry["update"] for entry in known]
    axes.plot(updates, values, markersize=3.5, clip_on=False, **style)
    return values
