"""sacreBLEU's confidence intervals and paired tests, on counts that are already made.

The random draws are sacreBLEU's own, so the figures are too. It holds every resample of every line
at once, which takes gigabytes for a large test set; here they are drawn and summed a few at a time.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sacrebleu.significance import estimate_ci

from nmtkit.evaluate.metrics import Statistics

RESAMPLES = 1000
TRIALS = 10_000
# Resampling a handful of lines calls almost any difference significant.
FEWEST_LINES = 10
# numpy draws booleans 32 at a time, so a multiple of that leaves the stream as one draw has it.
_TRIALS_AT_ONCE = 32
_ROUNDING = 1e-9

Measure = Callable[[list[float]], float]  # From summed counts to a score.
Numbers = NDArray[np.float64]


class Estimate(NamedTuple):
    mean: float  # Over the resamples.
    ci: float  # Half the width of the 95% interval.
    p: float | None  # The p-value of the difference from the first system.
    p_against_best: float | None


def estimates(
    systems: Sequence[Statistics], measure: Measure, test: str, seed: int, best: int = 0
) -> list[Estimate]:
    """`test` is `bs` for the paired bootstrap, `ar` for approximate randomization, or `none`."""
    counts = np.array(systems, np.float64)  # [systems, lines, counts]
    resampled = _bootstrap(counts, measure, seed)
    actual = _measured(counts.sum(axis=1), measure)

    @cache
    def p_value(baseline: int, system: int) -> float | None:
        if system == baseline or test == "none":
            return None
        if test == "ar":
            by_chance = _shuffled(counts[baseline], counts[system], measure, seed)
        else:
            differences = np.abs(resampled[system] - resampled[baseline])
            by_chance = differences - differences.mean()
        return _p_value(by_chance, abs(actual[system] - actual[baseline]))

    found = []
    for system, scores in enumerate(resampled):
        mean, ci = estimate_ci(scores)
        found.append(Estimate(float(mean), float(ci), p_value(0, system), p_value(best, system)))
    return found


def signature(test: str, seed: int) -> str:
    return f"bs:{RESAMPLES}|" + (f"ar:{TRIALS}|" if test == "ar" else "") + f"seed:{seed}"


def _bootstrap(counts: Numbers, measure: Measure, seed: int) -> Numbers:
    """[systems, resamples], with the same lines drawn for every system."""
    random, lines = np.random.default_rng(seed), counts.shape[1]
    draws = (np.bincount(random.choice(lines, lines), minlength=lines) for _ in range(RESAMPLES))
    return np.array([_measured(times.astype(np.float64) @ counts, measure) for times in draws]).T


def _shuffled(first: Numbers, second: Numbers, measure: Measure, seed: int) -> Numbers:
    """The differences between two systems that have swapped a random half of their lines."""
    random, gaps = np.random.default_rng(seed), first - second
    moved = np.concatenate(
        [
            random.integers(2, size=(_TRIALS_AT_ONCE, len(gaps)), dtype=bool) @ gaps
            for _ in range(0, TRIALS, _TRIALS_AT_ONCE)
        ]
    )[:TRIALS]
    one, other = second.sum(axis=0) + moved, first.sum(axis=0) - moved
    return np.abs(_measured(one, measure) - _measured(other, measure))


def _measured(sums: Numbers, measure: Measure) -> Numbers:
    return np.array(list(map(measure, sums.tolist())))


def _p_value(by_chance: Numbers, actual: float) -> float:
    # sacreBLEU leaves ties out, and so finds a system significantly different from itself.
    return (int(np.sum(by_chance >= actual - _ROUNDING)) + 1) / (len(by_chance) + 1)
