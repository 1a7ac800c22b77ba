"""Links between the words of a sentence pair: written, joined, and scored against gold ones."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

Link = tuple[int, int]  # A source and a target position, from 0.

_GOLD_LINK = re.compile(r"([0-9]{1,9})([-?p])([0-9]{1,9})")
_NEIGHBOURS = (-1, 0), (0, -1), (1, 0), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)


def pharaoh(links: Iterable[Link]) -> str:
    return " ".join(f"{source}-{target}" for source, target in links)


def grow_diag_final_and(forward: set[Link], backward: set[Link]) -> set[Link]:
    """The links of both directions, and those of one that link a new word (Koehn et al. 2005)."""
    links, spare = forward & backward, forward ^ backward
    sources, targets = {source for source, _ in links}, {target for _, target in links}

    def add(source: int, target: int) -> None:
        links.add((source, target))
        sources.add(source)
        targets.add(target)

    growing = sorted(links)
    for near_source, near_target in growing:
        for down, across in _NEIGHBOURS:
            source, target = near_source + down, near_target + across
            if (source, target) in spare and not (source in sources and target in targets):
                add(source, target)
                growing.append((source, target))
    for source, target in *sorted(forward), *sorted(backward):
        if source not in sources and target not in targets:
            add(source, target)
    return links


HEURISTICS: dict[str, Callable[[set[Link], set[Link]], set[Link]]] = {
    "intersection": set.intersection,
    "union": set.union,
    "grow-diag-final-and": grow_diag_final_and,
}


class Gold(NamedTuple):
    sure: frozenset[Link]
    possible: frozenset[Link]  # The sure ones too.

    @classmethod
    def parse(cls, line: str, words: tuple[int, int], first: int, swapped: bool) -> Self:
        """`words` are the lengths of source and target. A ValueError says what is wrong."""
        sure, possible = set(), set()
        for written in line.split():
            if not (match := _GOLD_LINK.fullmatch(written)):
                raise ValueError(
                    f"{written[:40]!r} is not a link. Write a sure link as 0-1, and a possible "
                    "one as 0?1 or 0p1."
                )
            left, right = int(match[1]) - first, int(match[3]) - first
            link = (right, left) if swapped else (left, right)
            if not all(0 <= place < count for place, count in zip(link, words, strict=True)):
                raise ValueError(
                    f"the link {written} does not fit {words[0]} source and {words[1]} target "
                    "words. Links count from 0 and have the source word first, unless you give "
                    "--gold-from-one or --gold-swapped."
                )
            possible.add(link)
            if match[2] == "-":
                sure.add(link)
        return cls(frozenset(sure), frozenset(possible))


@dataclass
class LinkScore:
    """Och and Ney's (2003) measures over all lines together, in percent."""

    lines: int = 0
    links: int = 0
    sure_links: int = 0
    sure_found: int = 0
    possible_found: int = 0

    def add(self, links: Collection[Link], gold: Gold) -> Self:
        self.lines += 1
        self.links += len(links)
        self.sure_links += len(gold.sure)
        self.sure_found += len(gold.sure.intersection(links))
        self.possible_found += len(gold.possible.intersection(links))
        return self

    @property
    def precision(self) -> float:
        return _percent(self.possible_found, self.links)

    @property
    def recall(self) -> float:
        return _percent(self.sure_found, self.sure_links)

    @property
    def aer(self) -> float:
        return 100 - _percent(self.sure_found + self.possible_found, self.links + self.sure_links)

    def summary(self) -> dict[str, float]:
        measures = {name: round(getattr(self, name), 2) for name in ("aer", "precision", "recall")}
        return measures | {"lines": self.lines, "links": self.links, "sure_links": self.sure_links}

    def __str__(self) -> str:
        return f"AER {self.aer:.2f}, precision {self.precision:.2f}, recall {self.recall:.2f}"


def _percent(right: int, total: int) -> float:
    """100 if the total is zero, since nothing could be wrong."""
    return 100 * right / total if total else 100.0
