"""Contrastive sets: does a model prefer the right translation to one that is slightly wrong?

The files are those of Bawden et al. 2018. Only the last sentence of each passage is scored.
"""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nmtkit.config.scoring import ForcedConfig
from nmtkit.errors import NmtkitError
from nmtkit.evaluate.scorer import Scorer, TextPair
from nmtkit.models.loading import load_model
from nmtkit.terminal import sanitize
from nmtkit.text.lines import input_name, open_output, read_blocks

MAX_FILE_BYTES = 100_000_000
_LAYOUT = 'Each needs lists of sentences, equally long, in "src", "correct" and "incorrect".'

logger = logging.getLogger(__name__)


class Contrast(NamedTuple):
    right: TextPair
    wrong: TextPair
    groups: tuple[str, ...]  # Its type, and whether it is only "semi-correct".


def report_contrasts(
    model: str, path: Path, output: Path | None, config: ForcedConfig, encoding: str, as_json: bool
) -> None:
    contrasts = read_contrasts(path, encoding)
    checkpoint = load_model(model, config.source_lang, config.target_lang)
    if checkpoint.image_network:
        raise NmtkitError(f"{model} reads pictures, and a contrastive set has none.")
    scorer = Scorer(checkpoint, config)
    if not scorer.context:
        logger.info("This model reads no context, so it sees only the last sentence of each.")
    scores = list(scorer.score(pair for each in contrasts for pair in (each.right, each.wrong)))
    wins: list[bool] = []
    groups: dict[str, list[bool]] = {}
    for contrast, right, wrong in zip(contrasts, scores[::2], scores[1::2], strict=True):
        wins.append(right.log_prob > wrong.log_prob)  # A tie is not right.
        for group in contrast.groups:
            groups.setdefault(group, []).append(wins[-1])
    overall, by_group = _accuracy(wins), {name: _accuracy(groups[name]) for name in sorted(groups)}
    with open_output(output) as stream:
        if as_json:
            print(json.dumps(overall | {"groups": by_group}, indent=2), file=stream)
            return
        rows = [("Accuracy", overall), *((f"  {sanitize(g)}", a) for g, a in by_group.items())]
        width = max(len(label) for label, _ in rows)
        for label, own in rows:
            figures = "{accuracy:5.1f}%  {right} of {total}".format_map(own)
            print(f"{label:{width}} {figures}", file=stream)


def _accuracy(wins: list[bool]) -> dict[str, Any]:
    return {"accuracy": 100 * sum(wins) / len(wins), "right": sum(wins), "total": len(wins)}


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
    """A block's contrasts, in either layout: a source with several targets, or `examples`."""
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
