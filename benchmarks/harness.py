"""What the benchmarks share: the real corpora, timed processes and Markdown tables."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

NMTKIT = [sys.executable, "-m", "nmtkit"]


class Measured(NamedTuple):
    seconds: float
    megabytes: float  # Peak resident memory of the largest process.
    lines: list[str]
    log: str  # What went to stderr.
    cpu_seconds: float


def corpora():
    if not (folder := os.environ.get("NMTKIT_DATA")):
        sys.exit("Set NMTKIT_DATA to the folder of real corpora; docs/results.md lists them.")
    return Path(folder).resolve()


def measure(command, lines=(), folder=None, env=None):
    """Run a whole process with `lines` on its stdin."""
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8") as stdin,
        tempfile.TemporaryFile("w+", encoding="utf-8") as stdout,
        tempfile.TemporaryFile("w+", encoding="utf-8") as stderr,
    ):
        stdin.writelines(line + "\n" for line in lines)
        stdin.seek(0)
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=folder,
            env=os.environ | (env or {}),
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        stdout.seek(0)
        stderr.seek(0)
        if status:
            sys.exit(stderr.read())
        written = stdout.read().split("\n")[:-1]
        megabytes, cpu_seconds = usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime
        return Measured(seconds, megabytes, written, stderr.read(), cpu_seconds)


def heading(*columns):
    print()
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
