"""What people's ratings say about systems, and how far the people agree."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from operator import itemgetter
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from nmtkit.evaluate.sheets import SheetKey
from nmtkit.evaluate.significance import FEWEST_LINES, Estimate, estimates
from nmtkit.evaluate.tables import ABSENT, ResultTable, figure, p_value, paired_test_note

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


def summarize_ratings(raters: Mapping[str, Ratings], key: SheetKey) -> dict[str, Any]:
    """The result as `--json` gives it."""
    # Sorted, so that no figure depends on the order in which rows were saved.
    ratings = sorted(_unblinded(raters, key), key=lambda each: (each.line, each))
    alpha, items = _krippendorff_alpha(raters.values())
    return {
        "scale": [key.lowest, key.highest],
        "systems": list(_system_results(ratings, key)),
        "raters": [
            {"name": name, "rated": len(own), "unrated": len(key.items) - len(own)}
            | {"mean": fmean(own.values())}
            for name, own in raters.items()
        ],
        "agreement": {"alpha": alpha, "items": items, "pairs": list(_pair_agreements(raters))},
        "ratings": [each._asdict() for each in ratings],
    }


def _unblinded(raters: Mapping[str, Ratings], key: SheetKey) -> Iterator[Rating]:
    for rater, ratings in raters.items():
        # With z-scores, a strict rater and a lenient one count alike.
        mean, deviation = fmean(ratings.values()), statistics.pstdev(ratings.values())
        for code, rating in ratings.items():
            (line, systems), z = key.items[code], (rating - mean) / (deviation or 1)
            yield from (Rating(rater, code, line, name, rating, z) for name in systems)


def _system_results(ratings: Sequence[Rating], key: SheetKey) -> Iterator[dict[str, Any]]:
    """Each system's figures. A line counts once, however many people rated it."""
    own = {system: [each for each in ratings if each.system == system] for system in key.systems}
    means = [_line_means((each.line, each.rating) for each in own[name]) for name in key.systems]
    for name, by_line, estimate in zip(key.systems, means, _estimates(means), strict=True):
        values = [each.rating for each in own[name]]
        z = _line_means((each.line, each.z) for each in own[name])
        yield {
            "name": name,
            "lines": len(by_line),
            "ratings": len(values),
            "mean": fmean(by_line.values()) if values else None,
            "ci": estimate.ci if estimate else None,
            "p": estimate.p if estimate else None,
            "z": fmean(z.values()) if values else None,
            "median": statistics.median(values) if values else None,
            "distribution": _histogram(values, key.lowest, key.highest),
        }


def _grouped(pairs: Iterable[tuple[object, float]]) -> dict[object, list[float]]:
    groups = defaultdict(list)
    for name, value in pairs:
        groups[name].append(value)
    return groups


def _line_means(pairs: Iterable[tuple[int, float]]) -> dict[object, float]:
    return {line: fmean(values) for line, values in _grouped(pairs).items()}


def _estimates(means: Sequence[dict[object, float]]) -> Sequence[Estimate | None]:
    if min(map(len, means)) < FEWEST_LINES:
        return [None] * len(means)
    lines = dict.fromkeys(line for own in means for line in own)
    counts = [[[own.get(line, 0), line in own] for line in lines] for own in means]
    return estimates(counts, lambda sums: sums[0] / max(sums[1], 1), "ar", _SEED)


def _histogram(values: Sequence[float], lowest: int, highest: int) -> dict[str, int]:
    """Counts for each point of a short scale, or for each fifth of a long one."""
    if highest - lowest < _MOST_POINTS:
        edges = np.arange(lowest, highest + 2) - 0.5
        labels = list(map(str, range(lowest, highest + 1)))
    else:
        edges = np.linspace(lowest, highest, _BANDS + 1)
        labels = [f"from {edge:g}" for edge in edges[:-1]]
    return dict(zip(labels, np.histogram(values, edges)[0].tolist(), strict=True))


def _krippendorff_alpha(raters: Iterable[Ratings]) -> tuple[float | None, int]:
    """Alpha for interval data, and the number of items that were rated more than once."""
    items = _grouped(pair for ratings in raters for pair in ratings.items())
    shared = [values for values in items.values() if len(values) > 1]
    pooled = [value for values in shared for value in values]
    if len(set(pooled)) < 2:
        return None, len(shared)
    within = sum(len(values) * statistics.variance(values) for values in shared) / len(pooled)
    return 1 - within / statistics.variance(pooled), len(shared)


def _pair_agreements(raters: Mapping[str, Ratings]) -> Iterator[dict[str, Any]]:
    for (one, first), (other, second) in combinations(raters.items(), 2):
        if shared := [(first[code], second[code]) for code in first if code in second]:
            x, y = zip(*shared, strict=True)
            both_vary = min(len({*x}), len({*y})) > 1
            yield {
                "raters": (one, other),
                "items": len(shared),
                "pearson": statistics.correlation(x, y) if both_vary else None,
                "mean_difference": fmean(abs(a - b) for a, b in shared),
            }


def rating_tables(summary: dict[str, Any]) -> Iterator[ResultTable]:
    systems, agreement = summary["systems"], summary["agreement"]
    rows = [
        [
            *(each["name"], f"{each['lines']:,}", f"{each['ratings']:,}", figure(each["mean"])),
            ABSENT if each["ci"] is None else f"±{each['ci']:.2f}",
            *(p_value(each["p"]), figure(each["z"], 3), figure(each["median"], 1)),
        ]
        for each in systems
    ]
    header = ["system", "lines", "ratings", "mean", "95% CI", "p", "z", "median"]
    notes = ["z: the mean after each rater's ratings are scaled to mean 0 and deviation 1."]
    if any(each["p"] for each in systems):
        notes.insert(0, paired_test_note("ar", systems[0]["name"]))
    yield ResultTable("Ratings from {} to {}".format(*summary["scale"]), header, rows, notes)

    rows = [
        [own["name"], *(f"{n / max(own['ratings'], 1):.1%}" for n in own["distribution"].values())]
        for own in systems
    ]
    yield ResultTable("Share of ratings", ["system", *systems[0]["distribution"]], rows)

    rows = [
        [each["name"], f"{each['rated']:,}", f"{each['unrated']:,}", figure(each["mean"])]
        for each in summary["raters"]
    ]
    notes = [] if agreement["pairs"] else ["Agreement needs rows that two people have rated."]
    yield ResultTable("Raters", ["sheet", "rated", "unrated", "mean"], rows, notes)

    if agreement["pairs"]:
        columns = itemgetter("raters", "items", "pearson", "mean_difference")
        rows = [
            [" and ".join(raters), f"{items:,}", figure(pearson, 3), figure(gap)]
            for raters, items, pearson, gap in map(columns, agreement["pairs"])
        ]
        alpha = (
            f"Krippendorff's alpha (interval) on {agreement['items']:,} rows: "
            f"{figure(agreement['alpha'], 3)}. Full agreement gives 1, and chance 0."
        )
        header = ["raters", "rows", "Pearson's r", "mean difference"]
        yield ResultTable("Agreement", header, rows, [alpha])
