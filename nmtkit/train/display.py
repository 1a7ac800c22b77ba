"""A run as people watch it: a live display on a terminal, a plain line now and then in a log."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from nmtkit.terminal import clock
from nmtkit.train.metrics_log import Entry, validation_sets
from nmtkit.train.trainer import Display, Status

LINE_SECONDS = 20
BARS = "▁▂▃▄▅▆▇█"
SPARK_WIDTH = 40


def describe(entry: Entry) -> str:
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


def sparkline(values: Sequence[float]) -> str:
    """The means of up to SPARK_WIDTH stretches, from lowest to highest bar."""
    parts = np.array_split(values, min(len(values), SPARK_WIDTH))
    means = np.array([part.mean() for part in parts])
    heights = (means - means.min()) / (np.ptp(means) or 1) * (len(BARS) - 1)
    return "".join(BARS[round(height)] for height in heights)


class PlainDisplay:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.line_time = -math.inf

    def begin(self, earlier: list[Entry]) -> None:
        self.entries = list(earlier)

    def show(self, status: Status) -> None:
        pass

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.announce(entry)

    def announce(self, entry: Entry) -> None:
        if "valid_loss" in entry or entry["seconds"] >= self.line_time + LINE_SECONDS:
            self.line_time = entry["seconds"]
            print(describe(entry), file=sys.stderr, flush=True)

    def draw(self, path: Path) -> None:
        from nmtkit.train.curves import draw_curves

        draw_curves(self.entries, path)


class LiveDisplay(PlainDisplay):
    """Validations scroll past as rows of a table, above a bar and the latest figures."""

    HEADING = (
        f"{'time':>8}{'update':>10}{'epoch':>8}{'loss':>8}{'valid loss':>12}{'valid BLEU':>12}"
    )

    def __init__(self, console: Console) -> None:
        super().__init__()
        self.status: Status | None = None
        self.figures: RenderableType = Text()
        self.rows = 0
        self.live = Live(
            self, console=console, refresh_per_second=2, transient=True, redirect_stdout=False
        )

    def show(self, status: Status) -> None:
        self.status = status
        self.live.start()

    def announce(self, entry: Entry) -> None:
        self.figures = self._figures(entry)
        if "valid_loss" not in entry:
            return
        if not self.rows:
            self.live.console.print(Text(self.HEADING, "dim"))
        self.rows += 1
        start = (
            f"{clock(entry['seconds']):>8}{entry['update']:>10,}{entry['epoch']:>8.1f}"
            f"{entry['loss'] or math.nan:>8.3f}"
        )
        for number, name in enumerate(
            validation_sets(entry)
        ):  # Further sets stand below the first.
            loss, bleu = entry[f"{name}_loss"], entry[f"{name}_bleu"]
            highest = max(each.get(f"{name}_bleu", 0) for each in self.entries)
            row = Text.assemble(
                f"{name.rjust(len(start)) if number else start}{loss:>12.3f}",
                (f"{bleu:>12.1f}", "green" if bleu == highest else ""),
                (_by_pair(entry, name), "dim"),
            )
            self.live.console.print(row)

    def _figures(self, entry: Entry) -> Table:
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
            if values := [each[key] for each in self.entries if each[key] is not None]:
                spark = "" if key == "tokens_per_second" else sparkline(values)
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
def training_display() -> Iterator[Display]:
    console = Console(stderr=True)
    if not (sys.stderr.isatty() and console.is_interactive and console.encoding.startswith("utf")):
        yield PlainDisplay()
        return
    display = LiveDisplay(console)
    try:
        yield display
    finally:
        display.live.stop()
