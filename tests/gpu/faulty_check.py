"""The first-use check with faults: python faulty_check.py FAULT,FAULT DEVICE PRECISION PART..."""

import atexit
import os
import signal
import sys
import time
from types import SimpleNamespace


def crash(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)


def raising(message):
    def run(*_, **__):
        raise RuntimeError(message)

    return run


faults, *arguments = sys.argv[1:]
if "crashing start" in faults:
    crash()
if "hanging start" in faults:
    time.sleep(60)

from nmtkit.kernels.cuda import Graphs  # noqa: E402
from nmtkit.kernels.gpu import ancestors, check, dropout, norm  # noqa: E402

if "wrong norm" in faults:
    normalize = norm.Normalize.apply
    norm.Normalize.apply = lambda *given: normalize(*given) * 1.01
if "short of memory" in faults:
    norm._normalize.run = raising("CUDA out of memory.")
if "uncompilable dropout" in faults:
    dropout._drop.run = raising("ptxas failed")
if "crashing cached_attention" in faults:
    ancestors._attend.run = crash
if "stale graphs" in faults:
    Graphs._capture = lambda _, work: (SimpleNamespace(replay=lambda: None), work())
atexit.register(print, "A library's last words.", file=sys.stderr)
check.main(*arguments)
