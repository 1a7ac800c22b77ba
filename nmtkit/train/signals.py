"""Holding back SIGINT and SIGTERM, so that a run can save first."""

import signal
from contextlib import ExitStack


class Signals(ExitStack):
    """A repeat does not cut the save short, since schedulers and torchrun each pass a signal on."""

    received = 0
    deferring = False

    def defer(self) -> None:
        if not self.deferring:
            self.deferring = True
            for number in (signal.SIGINT, signal.SIGTERM):
                self.callback(signal.signal, number, signal.signal(number, self._note))

    def _note(self, number: int, _: object) -> None:
        self.received = number
