"""Progress on stderr, and users' text made safe to show."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from nmtkit.text.lines import normalize

LOG_INTERVAL_SECONDS = 30.0

Advance = Callable[[int], None]

logger = logging.getLogger(__name__)

# Escape codes would drive a terminal, direction overrides would turn the text after them around,
# and XML has no way to write the last two.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class _Count:
    def __init__(self, total: int | None, unit: str, done: int) -> None:
        self.total, self.unit, self.done = total, unit, done
        self._done_before = done
        self._started = time.monotonic()

    def advance(self, amount: int) -> None:
        self.done += amount

    def __str__(self) -> str:
        seconds = time.monotonic() - self._started
        if self.done == self._done_before or not seconds:
            return clock(seconds)
        rate = (self.done - self._done_before) / seconds
        speed = f"{rate:,.{0 if rate >= 10 else 1}f}/s"
        if self.total is None:
            return f"{self.done:,} {self.unit}, {speed}"
        left = clock(max(self.total - self.done, 0) / rate)
        return f"{self.done:,} of {self.total:,} {self.unit}, {speed}, {left} left"


def progress(
    label: str, total: int | None = None, unit: str = "lines", done: int = 0, hidden: bool = False
) -> AbstractContextManager[Advance]:
    """A bar on a terminal, or a line now and then in a log. Call it with each amount finished.

    `done` is what an earlier run finished. A command whose results go to the terminal sets
    `hidden`, or the bar would be drawn through them.
    """
    if hidden:
        return nullcontext(lambda _: None)
    return (_bar if sys.stderr.isatty() else _log)(label, _Count(total, unit, done))


@contextmanager
def _log(label: str, count: _Count) -> Iterator[Advance]:
    last_line = time.monotonic()

    def advance(amount: int) -> None:
        nonlocal last_line
        count.advance(amount)
        if time.monotonic() - last_line >= LOG_INTERVAL_SECONDS:
            last_line = time.monotonic()
            logger.info("%s: %s", label, count)

    yield advance


@contextmanager
def _bar(label: str, count: _Count) -> Iterator[Advance]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def draw() -> Table:
        row = Table.grid(padding=(0, 1))
        row.add_row(Text(label), ProgressBar(count.total, count.done, width=20), Text(str(count)))
        return row

    # Left to itself, rich would send the results on stdout to the bar's stream.
    with Live(
        console=Console(stderr=True), get_renderable=draw, transient=True, redirect_stdout=False
    ):
        yield count.advance


def clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"


def sanitize(text: str) -> str:
    """The text on one line, with control characters replaced."""
    return _CONTROLS.sub("\ufffd", normalize(text))


def sanitize_message(message: str) -> str:
    """As `sanitize`, but lines and spacing are kept, so that a file's name can be copied."""
    return "\n".join(_CONTROLS.sub("\ufffd", line) for line in message.split("\n"))
