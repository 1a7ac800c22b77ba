import io
import logging
import sys

from nmtkit import terminal as module
from nmtkit.terminal import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_log_gets_a_line_only_now_and_then(monkeypatch):
    log = io.StringIO()
    logger = logging.Logger("progress")
    logger.addHandler(logging.StreamHandler(log))
    monkeypatch.setattr(module, "logger", logger)
    monkeypatch.setattr(sys, "stderr", log)
    with progress("Reading", 5000, done=1000) as advance:
        advance(1)
        monkeypatch.setattr(module, "LOG_INTERVAL_SECONDS", 0)
        advance(1)
    (line,) = log.getvalue().splitlines()
    assert line.startswith("Reading: 1,002 of 5,000 lines, ") and line.endswith(" left")


def test_a_terminal_gets_a_bar_and_results_stay_on_stdout(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress("[bold]name", 10) as advance:
        advance(4)
        print("result")
    assert "[bold]name" in terminal.getvalue() and "4 of 10 lines" in terminal.getvalue()
    assert capsys.readouterr().out == "result\n"
