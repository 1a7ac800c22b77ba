import numpy as np
import pytest

from nmtkit.config.training import Budget
from nmtkit.train import schedule
from nmtkit.train.schedule import Progress, ValidationScore
from nmtkit.train.validation import Validation


def test_the_rate_rises_holds_and_falls_to_zero(run):
    run.train("--max-update", 50, "--warmup-updates", 4, "--lr", 0.002)
    done = np.arange(50)
    shares = np.minimum((done + 1) / 4, 1) * np.minimum((1 - done / 50) / schedule.DECAY_SHARE, 1)
    assert run.column("lr") == pytest.approx(0.002 * shares, rel=1e-3)


def test_the_first_limit_ends_the_run(run):
    run.train("--max-epoch", 2, "--max-update", 1000, "--max-time", "1d", "--max-tokens", 8000)
    assert run.column("epoch")[-1] == 2 > run.column("epoch")[-2]


def test_a_slow_start_leaves_time_to_train(run, before_update, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def take_time(_):
        now[0] += 5 if now[0] else 70

    before_update(range(100), take_time)
    assert "will end 55 s after --max-time" in run.train("--max-time", "1m")
    assert run.column("seconds") == list(range(70, 116, 5))


def test_early_stopping_winds_down_and_can_be_continued(run, monkeypatch):
    monkeypatch.setattr(Validation, "loss", lambda *_: 3.0)
    monkeypatch.setattr(Validation, "bleu", lambda *_: {"en-de": 20.0})
    flags = ("--validate-interval-updates", 5, "--warmup-updates", 1, "--lr", 0.007)
    assert "stopped improving" in run.train(*flags)
    assert run.column("lr") == pytest.approx([0.007] * 30 + [n / 1000 for n in range(7, 0, -1)])
    assert "has spent its budget" in run.train(*flags)
    assert "going on from update 30" in run.train(*flags, "--max-update", 80)
    assert run.update_of("last") == 80


@pytest.mark.parametrize(
    ("loss", "bleu", "final", "replaces"),
    [
        (1.9, 39.0, False, True),
        (2.1, 40.5, False, True),
        (2.1, 39.7, False, False),
        (2.1, 39.7, True, True),
        (2.1, 38.0, True, False),
    ],
)
def test_noise_does_not_choose_the_best(loss, bleu, final, replaces):
    best = ValidationScore(100, 2.0, 40.0)
    assert ValidationScore(200, loss, bleu).replaces(best, best, final) == replaces


@pytest.mark.parametrize(
    ("scores", "best"),
    [
        ([(2.0, 30), (2.5, 30.1), (2.4, 20)], 1),
        ([(2.0, 30), (2.5, 30.1), (2.4, 29)], 1),
        ([(2.0, 30), (1.9, 29), (1.8, 28), (1.7, 27)], 1),
        ([(2.0, 30), (1.9, 20), (2.5, 21)], 0),
        ([(6.0, 0.6), (5.0, 0.1), (4.0, 0)], 2),
        ([(2.0, 0), (5.0, 0)], 0),
    ],
)
def test_the_best_does_not_drift_down(scores, best):
    progress = Progress()
    for number, score in enumerate(scores):
        progress.finished = number == len(scores) - 1
        progress.add_validation(ValidationScore(number, *score))
    assert progress.best.update == best


def test_a_worse_end_leaves_the_best_in_place(run, monkeypatch):
    losses, bleus = iter([3.0, 2.0, 2.5, 2.6, 2.7, 2.8]), iter([20.0, 30.0, 25.0, 24.0, 23.0, 22.0])
    monkeypatch.setattr(Validation, "loss", lambda *_: next(losses))
    # The first translation only compiles the kernels, and takes one line.
    monkeypatch.setattr(Validation, "bleu", lambda *a: {"en-de": next(bleus) if a[2] > 1 else 0})
    run.train("--max-update", 9, "--validate-interval-updates", 2)
    assert (run.update_of("best"), run.update_of("last")) == (4, 9)


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("1.5m", 90), ("1h30m", 5400)])
def test_durations(text, seconds):
    assert Budget(max_time=text).max_seconds == seconds
