"""A run's figures: in `metrics.jsonl`, on stderr, and as a picture of the learning curves."""

import json
import logging
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from nmtkit.checksums import checksum
from nmtkit.errors import NmtkitError
from nmtkit.files import staged
from nmtkit.terminal import clock
from nmtkit.train.schedule import Progress
from nmtkit.train.updates import UpdateResult

logger = logging.getLogger(__name__)

Entry = dict[str, Any]
CHECKSUM_KEY = "crc32"
LINE_SECONDS = 20
BARS = "▁▂▃▄▅▆▇█"
SPARK_WIDTH = 40
TRAINING, VALIDATION, RATE = "#1f77b4", "#d95f02", "#777777"
FURTHER_SETS = "#1b9e77", "#7570b3", "#e7298a", "#a6761d"


def validation_sets(entry: Entry) -> list[str]:
    """The names of the validation sets that the entry has scores for: valid, valid1, ..."""
    return [key.removesuffix("_loss") for key in entry if key.endswith("_loss")]


def read_entries(path: Path) -> list[Entry]:
    """The undamaged entries. A kill can cut the last line short, and a power cut leave holes."""
    entries = list(map(_parsed, path.read_bytes().splitlines())) if path.exists() else []
    if None in entries:
        logger.info(f"{path}, line {entries.index(None) + 1}: damaged lines are left out.")
    return [entry for entry in entries if entry]


def _json_line(entry: Entry) -> str:
    return json.dumps(entry | {CHECKSUM_KEY: checksum(json.dumps(entry).encode())}) + "\n"


def _parsed(line: bytes) -> Entry | None:
    with suppress(KeyError, TypeError, ValueError):
        entry = dict(json.loads(line))
        if entry.pop(CHECKSUM_KEY, None) is not None:
            return entry if _json_line(entry).encode() == line + b"\n" else None
        # nmtkit 0.3 wrote no checksum. It ended a line with the speed or a validation score.
        if entry["update"] and list(entry)[-1].startswith(("tokens_per_second", "valid_")):
            return entry
    return None


class MetricsLog:
    """Writes `metrics.jsonl` and, if asked for, events for TensorBoard."""

    def __init__(self, path: Path, progress: Progress, tensorboard: Path | None) -> None:
        """Go on from `progress`. Later entries describe training that is about to be redone."""
        self.path, self.time, updates = path, progress.seconds, progress.updates
        self.results: list[UpdateResult] = []  # Since the last entry.
        self.board = tensorboard and _tensorboard_writer(tensorboard, updates)
        self.entries = [entry for entry in read_entries(path) if entry["update"] <= updates]
        with staged(path) as partial:
            partial.write_text("".join(map(_json_line, self.entries)))

    def summary(self, progress: Progress) -> Entry:
        """An entry for the updates since the last one."""
        results, seconds = self.results, progress.seconds - self.time
        self.results, self.time = [], progress.seconds
        applied = [result for result in results if not result.skipped]
        tokens = sum(result.tokens for result in applied)
        loss = sum(float(result.loss) for result in applied)
        return {
            "update": progress.updates,
            "epoch": round(progress.epochs, 3),
            "seconds": round(progress.seconds, 1),
            "loss": round(loss / tokens, 4) if applied else None,
            "lr": float(f"{results[-1].rate:.4g}"),
            "gradient_norm": round(float(applied[-1].gradient_norm), 4) if applied else None,
            "skipped": len(results) - len(applied),
            "tokens_per_second": round(sum(each.tokens for each in results) / seconds, 1),
        }

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        try:
            with self.path.open("a") as stream:
                stream.write(_json_line(entry))
        except OSError as error:
            error.filename = self.path  # A full disk gives no name of its own.
            raise
        if self.board:
            for name, value in entry.items():
                if name != "update" and value is not None:
                    self.board.add_scalar(name, value, entry["update"])
            self.board.flush()


def _tensorboard_writer(folder: Path, updates: int) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise NmtkitError("--tensorboard-logdir needs `pip install tensorboard`.") from error
    return SummaryWriter(str(folder), purge_step=updates + 1)


class Status(NamedTuple):
    """A run at this moment, for a display."""

    activity: str
    updates: int
    epochs: float
    seconds: float
    spent: float | None  # The share of the budget, if there is one.
    seconds_left: float | None


def _log_line(entry: Entry) -> str:
    loss = "none" if entry["loss"] is None else f"{entry['loss']:.3f}"
    text = (
        f"{clock(entry['seconds'])} | update {entry['update']:,} | epoch {entry['epoch']:.1f} | "
        f"loss {loss} | lr {entry['lr']:.1e} | {entry['tokens_per_second']:,.0f} tokens/s"
    )
    for name in validation_sets(entry):
        text += f" | {name} loss {entry[f'{name}_loss']:.3f}"
        text += f" | {name} BLEU {entry[f'{name}_bleu']:.1f}{_by_pair(entry, name)}"
    return text


def _by_pair(entry: Entry, name: str) -> str:
    prefix = f"{name}_bleu_"
    scores = ", ".join(
        f"{key.removeprefix(prefix)} {bleu:.1f}"
        for key, bleu in entry.items()
        if key.startswith(prefix)
    )
    return scores and f" ({scores})"


def _sparkline(values: Sequence[float]) -> str:
    """The means of up to SPARK_WIDTH stretches, from lowest to highest bar."""
    parts = np.array_split(values, min(len(values), SPARK_WIDTH))
    means = np.array([part.mean() for part in parts])
    heights = (means - means.min()) / (np.ptp(means) or 1) * (len(BARS) - 1)
    return "".join(BARS[round(height)] for height in heights)


class PlainDisplay:
    """For a log: a line now and then, and one for each validation."""

    line_time = -math.inf

    def show_status(self, status: Status) -> None:
        pass

    def show_newest(self, entries: list[Entry]) -> None:
        entry = entries[-1]
        if "valid_loss" in entry or entry["seconds"] >= self.line_time + LINE_SECONDS:
            self.line_time = entry["seconds"]
            print(_log_line(entry), file=sys.stderr, flush=True)


class LiveDisplay(PlainDisplay):
    """For a terminal: validations scroll past as rows, above a bar and the latest figures."""

    HEADING = (
        f"{'time':>8}{'update':>10}{'epoch':>8}{'loss':>8}{'valid loss':>12}{'valid BLEU':>12}"
    )

    def __init__(self, console: Console) -> None:
        self.status: Status | None = None
        self.figures: RenderableType = Text()
        self.rows = 0
        self.live = Live(
            self, console=console, refresh_per_second=2, transient=True, redirect_stdout=False
        )

    def show_status(self, status: Status) -> None:
        self.status = status
        self.live.start()

    def show_newest(self, entries: list[Entry]) -> None:
        entry, self.figures = entries[-1], self._figures(entries)
        if "valid_loss" not in entry:
            return
        if not self.rows:
            self.live.console.print(Text(self.HEADING, "dim"))
        self.rows += 1
        start = (
            f"{clock(entry['seconds']):>8}{entry['update']:>10,}{entry['epoch']:>8.1f}"
            f"{entry['loss'] or math.nan:>8.3f}"
        )
        # Further sets stand below the first.
        for number, name in enumerate(validation_sets(entry)):
            loss, bleu = entry[f"{name}_loss"], entry[f"{name}_bleu"]
            highest = max(each.get(f"{name}_bleu", 0) for each in entries)
            row = Text.assemble(
                f"{name.rjust(len(start)) if number else start}{loss:>12.3f}",
                (f"{bleu:>12.1f}", "green" if bleu == highest else ""),
                (_by_pair(entry, name), "dim"),
            )
            self.live.console.print(row)

    def _figures(self, entries: list[Entry]) -> Table:
        table = Table.grid(
            Column(style="dim", width=10),
            Column(justify="right", width=8),
            Column(style="cyan", no_wrap=True),
            padding=(0, 1),
        )
        rows = {
            "loss": ("loss", ".3f"),
            "rate": ("lr", ".1e"),
            "tokens/s": ("tokens_per_second", ",.0f"),
        }
        for label, (key, form) in rows.items():
            if values := [each[key] for each in entries if each[key] is not None]:
                spark = "" if key == "tokens_per_second" else _sparkline(values)
                table.add_row(label, format(values[-1], form), spark)
        return table

    def __rich__(self) -> RenderableType:
        if not (status := self.status):
            return Text()
        timing = clock(status.seconds)
        if status.seconds_left is not None:
            timing += f", {clock(status.seconds_left)} left"
        bar = ProgressBar(1 if status.spent is not None else None, status.spent or 0, width=20)
        line = Table.grid(
            Column(style="bold", width=10), Column(), Column(no_wrap=True), padding=(0, 1)
        )
        line.add_row(
            status.activity, bar, f"update {status.updates:,}  epoch {status.epochs:.1f}  {timing}"
        )
        return Group(Text(), line, self.figures)


@contextmanager
def training_display() -> Iterator[PlainDisplay]:
    console = Console(stderr=True)
    if not (sys.stderr.isatty() and console.is_interactive and console.encoding.startswith("utf")):
        yield PlainDisplay()
        return
    display = LiveDisplay(console)
    try:
        yield display
    finally:
        display.live.stop()


def draw_curves(entries: list[Entry], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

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


def _plot(axes: Any, entries: list[Entry], key: str, **style: Any) -> list[float]:
    known = [entry for entry in entries if entry.get(key) is not None]
    values = [entry[key] for entry in known]
    updates = [entry["update"] for entry in known]
    axes.plot(updates, values, markersize=3.5, clip_on=False, **style)
    return values
