"""The training loop. Every rank runs it; the first also supervises."""

import signal
from contextlib import ExitStack

from nmtkit.training.progress import Progress
from nmtkit.training.schedule import Schedule
from nmtkit.training.supervisor import Supervisor
from nmtkit.training.updates import Updater


def run_updates(
    updater: Updater, schedule: Schedule, progress: Progress, supervisor: Supervisor | None
) -> int:
    """Train to the end and return 0, or until a signal has been obeyed and return its number."""
    ranks, interruption = updater.ranks, 0
    with Signals() as signals:
        while True:
            if ranks.count > 1:  # Also keeps the others from leaving while the first one saves.
                agreed = Progress.from_json(ranks.from_leader(vars(progress)))
                progress = progress if supervisor else agreed
            if progress.finished or interruption:
                return 0 if progress.finished else interruption
            progress.warmth = schedule.warmth(progress)
            rate_share = progress.warmth * schedule.decay(progress)
            outcome = updater.update(progress, rate_share, schedule.both_directions(progress))
            # Not earlier: the first update may compile for long, and there is nothing to lose yet.
            signals.defer()
            interruption = ranks.highest(signals.received)
            if supervisor:
                supervisor.after_update(outcome, stopping=bool(interruption))


class Signals(ExitStack):
    """Holds back SIGINT and SIGTERM, so that the run can save first.

    A repeat does not cut the save short, since schedulers and torchrun each pass the signal on.
    """

    received = 0
    deferring = False

    def defer(self) -> None:
        if not self.deferring:
            self.deferring = True
            for number in (signal.SIGINT, signal.SIGTERM):
                self.callback(signal.signal, number, signal.signal(number, self._note))

    def _note(self, number: int, _: object) -> None:
        self.received = number
