"""Contrastive sets: does a model prefer the right translation to one that is slightly wrong?

The files are those of Bawden et al. 2018. Only the last sentence of each passage is scored.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nmtkit.errors import NmtkitError
from nmtkit.evaluate.scorer import Scorer, TextPair
from nmtkit.text.lines import input_name, read_blocks

MAX_FILE_BYTES = 100_000_000
_LAYOUT = 'Each needs lists of sentences, equally long, in "src", "correct" and "incorrect".'


class Contrast(NamedTuple):
    right: TextPair
    wrong: TextPair
    groups: tuple[str, ...]  # Its type, and whether it is only "semi-correct".


class Accuracy(NamedTuple):
    right: int
    total: int

    @property
    def percent(self) -> float:
        return 100 * self.right / self.total


def read_contrasts(path: Path, encoding: str) -> list[Contrast]:
    name, blocks = input_name(path), read_blocks(path, encoding, MAX_FILE_BYTES, records=True)
    try:
        sets = json.loads("\n".join(map("\n".join, blocks)))
    except (ValueError, RecursionError) as error:
        raise NmtkitError(f"{name} is not JSON ({error}).") from error
    if not (sets and isinstance(sets, dict)):
        raise NmtkitError(f"{name} is not an object that holds contrastive examples. {_LAYOUT}")
    contrasts: list[Contrast] = []
    for key, block in sets.items():
        try:
            first, *others = _contrasts(block)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise NmtkitError(f"{name}: example {key!r} cannot be read. {_LAYOUT}") from error
        contrasts += [first, *others]
    return contrasts


def _contrasts(block: dict[str, Any]) -> Iterator[Contrast]:
    """The anaphora set has one source for several targets; the other has several `examples`."""
    for example in block.get("examples", [block]):
        targets = example["trg"]
        for target in targets if isinstance(targets, list) else [targets]:
            right = "semi-correct" if "semi-correct" in target else "correct"
            kind = target.get("type", block.get("type"))
            groups = [str(kind)] * bool(kind) + [right] * (right != "correct")
            passages = (_passage(example["src"], target[key]) for key in (right, "incorrect"))
            yield Contrast(next(passages), next(passages), tuple(groups))


def _passage(sources: list[str], targets: list[str]) -> TextPair:
    if not all(isinstance(side, list) and "".join(side).encode() for side in (sources, targets)):
        raise TypeError
    *context, (source, target) = zip(sources, targets, strict=True)
    return TextPair(source, target, context)


def accuracies(
    contrasts: Sequence[Contrast], scorer: Scorer
) -> tuple[Accuracy, dict[str, Accuracy]]:
    """Of all, and of each group. A tie is not right."""
    scores = list(scorer.score(pair for each in contrasts for pair in each[:2]))
    pairs = zip(scores[::2], scores[1::2], strict=True)
    wins = [right.log_prob > wrong.log_prob for right, wrong in pairs]
    groups: dict[str, list[bool]] = {}
    for contrast, won in zip(contrasts, wins, strict=True):
        for group in contrast.groups:
            groups.setdefault(group, []).append(won)
    by_group = {group: Accuracy(sum(own), len(own)) for group, own in sorted(groups.items())}
    return Accuracy(sum(wins), len(wins)), by_group
