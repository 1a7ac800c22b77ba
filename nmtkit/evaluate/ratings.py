"""What people's ratings say about systems, and how far the people agree."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from nmtkit.evaluate.significance import FEWEST_LINES, Estimate, estimates

# One rater's ratings, by the id of what was rated.
Ratings = Mapping[str, float]
_BANDS = 5
_MOST_POINTS = 11
_SEED = 12345


class Rating(NamedTuple):
    rater: str
    id: str
    line: int
    system: str
    rating: float
    z: float  # In standard deviations from this rater's mean.


class SystemResult(NamedTuple):
    name: str
    lines: int
    ratings: int
    mean: float | None
    ci: float | None
    p: float | None
    z: float | None
    median: float | None
    distribution: dict[str, int]


class PairAgreement(NamedTuple):
    raters: tuple[str, str]
    items: int
    pearson: float | None
    mean_difference: float  # Absolute.


def standardized(ratings: Ratings) -> dict[str, float]:
    """So that a strict rater and a lenient one count alike."""
    mean, deviation = statistics.fmean(ratings.values()), statistics.pstdev(ratings.values())
    return {code: (rating - mean) / (deviation or 1) for code, rating in ratings.items()}


def system_results(
    ratings: Sequence[Rating], systems: Sequence[str], scale: tuple[int, int]
) -> Iterator[SystemResult]:
    """A line counts once, however many people rated it."""
    own = {system: [each for each in ratings if each.system == system] for system in systems}
    means = [_line_means((each.line, each.rating) for each in own[name]) for name in systems]
    for name, by_line, estimate in zip(systems, means, _estimates(means), strict=True):
        values = [each.rating for each in own[name]]
        z = _line_means((each.line, each.z) for each in own[name])
        yield SystemResult(
            name,
            len(by_line),
            len(values),
            statistics.fmean(by_line.values()) if values else None,
            estimate.ci if estimate else None,
            estimate.p if estimate else None,
            statistics.fmean(z.values()) if values else None,
            statistics.median(values) if values else None,
            _histogram(values, *scale),
        )


def _grouped(pairs: Iterable[tuple[object, float]]) -> dict[object, list[float]]:
    groups = defaultdict(list)
    for name, value in pairs:
        groups[name].append(value)
    return groups


def _line_means(pairs: Iterable[tuple[int, float]]) -> dict[object, float]:
    return {line: statistics.fmean(values) for line, values in _grouped(pairs).items()}


def _estimates(means: Sequence[dict[object, float]]) -> Sequence[Estimate | None]:
    if min(map(len, means)) < FEWEST_LINES:
        return [None] * len(means)
    lines = dict.fromkeys(line for own in means for line in own)
    counts = [[[own.get(line, 0), line in own] for line in lines] for own in means]
    return estimates(counts, lambda sums: sums[0] / max(sums[1], 1), "ar", _SEED)


def _histogram(values: Sequence[float], lowest: int, highest: int) -> dict[str, int]:
    """Each point of a short scale, or fifths of a long one. A border belongs to the higher band."""
    if highest - lowest < _MOST_POINTS:
        edges = np.arange(lowest, highest + 2) - 0.5
        labels = list(map(str, range(lowest, highest + 1)))
    else:
        edges = np.linspace(lowest, highest, _BANDS + 1)
        labels = [f"from {edge:g}" for edge in edges[:-1]]
    return dict(zip(labels, np.histogram(values, edges)[0].tolist(), strict=True))


def krippendorff_alpha(raters: Iterable[Ratings]) -> tuple[float | None, int]:
    """For interval data, and the number of items that it rests on: those rated more than once."""
    items = _grouped(pair for ratings in raters for pair in ratings.items())
    shared = [values for values in items.values() if len(values) > 1]
    pooled = [value for values in shared for value in values]
    if len(set(pooled)) < 2:
        return None, len(shared)
    within = sum(len(values) * statistics.variance(values) for values in shared) / len(pooled)
    return 1 - within / statistics.variance(pooled), len(shared)


def pair_agreements(raters: Mapping[str, Ratings]) -> Iterator[PairAgreement]:
    for (one, first), (other, second) in combinations(raters.items(), 2):
        if shared := [(first[code], second[code]) for code in first if code in second]:
            x, y = zip(*shared, strict=True)
            pearson = statistics.correlation(x, y) if min(len({*x}), len({*y})) > 1 else None
            gap = statistics.fmean(abs(a - b) for a, b in shared)
            yield PairAgreement((one, other), len(shared), pearson, gap)
