"""The training loop. Every rank runs it; the first also supervises."""

from nmtkit.train.progress import Progress
from nmtkit.train.schedule import Schedule
from nmtkit.train.signals import Signals
from nmtkit.train.trainer import Trainer
from nmtkit.train.updates import Updater


def run_updates(
    updater: Updater,
    schedule: Schedule,
    progress: Progress,
    supervisor: Trainer | None,
    signals: Signals,
) -> int:
    """Train to the end and return 0, or until a signal has been obeyed and return its number."""
    ranks, interruption = updater.ranks, 0
    while True:
        if ranks.count > 1:  # Also keeps the others from leaving while the first one saves.
            agreed, interruption = ranks.from_leader([vars(progress), interruption])
            progress = progress if supervisor else Progress.from_json(agreed)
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
            if supervisor.saved_update == progress.updates:  # A second save might be too late.
                interruption = interruption or signals.received
