"""`nmtkit ratings read`: filled sheets, unblinded and summed up."""

import json
from collections.abc import Iterator, Mapping
from statistics import fmean

from nmtkit.evaluate.ratings import (
    Rating,
    Ratings,
    krippendorff_alpha,
    pair_agreements,
    standardized,
    system_results,
)
from nmtkit.evaluate.sheet_key import Key
from nmtkit.evaluate.tables import ABSENT, ResultTable, figure, p_value, paired_test_note


class Study:
    def __init__(self, raters: Mapping[str, Ratings], key: Key) -> None:
        self._raters, self._key = raters, key
        # Sorted, so that no figure depends on the order in which rows were saved.
        self._ratings = sorted(self._unblinded(), key=lambda each: (each.line, each))
        scale = key.lowest, key.highest
        self._systems = list(system_results(self._ratings, key.systems, scale))
        self._alpha, self._shared_items = krippendorff_alpha(raters.values())
        self._pairs = list(pair_agreements(raters))

    def _unblinded(self) -> Iterator[Rating]:
        for rater, ratings in self._raters.items():
            for code, z in standardized(ratings).items():
                line, systems = self._key.items[code]
                yield from (Rating(rater, code, line, name, ratings[code], z) for name in systems)

    def as_json(self) -> str:
        raters = [
            {"name": name, "rated": len(own), "unrated": len(self._key.items) - len(own)}
            | {"mean": fmean(own.values())}
            for name, own in self._raters.items()
        ]
        pairs = [each._asdict() for each in self._pairs]
        described = {
            "scale": [self._key.lowest, self._key.highest],
            "systems": [each._asdict() for each in self._systems],
            "raters": raters,
            "agreement": {"alpha": self._alpha, "items": self._shared_items, "pairs": pairs},
            "ratings": [each._asdict() for each in self._ratings],
        }
        return json.dumps(described, indent=2)

    def __str__(self) -> str:
        tables = [self._means(), self._distributions(), self._by_rater()]
        return "\n\n".join(map(str, [*tables, self._agreement()] if self._pairs else tables))

    def _means(self) -> ResultTable:
        rows = [
            [
                *(each.name, f"{each.lines:,}", f"{each.ratings:,}", figure(each.mean)),
                ABSENT if each.ci is None else f"±{each.ci:.2f}",
                *(p_value(each.p), figure(each.z, 3), figure(each.median, 1)),
            ]
            for each in self._systems
        ]
        header = ["system", "lines", "ratings", "mean", "95% CI", "p", "z", "median"]
        notes = ["z: the mean after each rater's ratings are scaled to mean 0 and deviation 1."]
        if any(each.p for each in self._systems):
            notes.insert(0, paired_test_note("ar", self._systems[0].name))
        return ResultTable(
            f"Ratings from {self._key.lowest} to {self._key.highest}", header, rows, notes
        )

    def _distributions(self) -> ResultTable:
        rows = [
            [each.name, *(f"{n / max(each.ratings, 1):.1%}" for n in each.distribution.values())]
            for each in self._systems
        ]
        return ResultTable("Share of ratings", ["system", *self._systems[0].distribution], rows)

    def _by_rater(self) -> ResultTable:
        items = len(self._key.items)
        rows = [
            [name, f"{len(own):,}", f"{items - len(own):,}", figure(fmean(own.values()))]
            for name, own in self._raters.items()
        ]
        notes = [] if self._pairs else ["Agreement needs rows that two people have rated."]
        return ResultTable("Raters", ["sheet", "rated", "unrated", "mean"], rows, notes)

    def _agreement(self) -> ResultTable:
        rows = [
            [" and ".join(raters), f"{items:,}", figure(pearson, 3), figure(gap)]
            for raters, items, pearson, gap in self._pairs
        ]
        alpha = (
            f"Krippendorff's alpha (interval) on {self._shared_items:,} rows: "
            f"{figure(self._alpha, 3)}. Full agreement gives 1, and chance 0."
        )
        header = ["raters", "rows", "Pearson's r", "mean difference"]
        return ResultTable("Agreement", header, rows, [alpha])
