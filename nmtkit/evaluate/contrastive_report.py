"""`nmtkit score -m --contrastive`: how often a model prefers the right translation."""

import json
import logging
from pathlib import Path
from typing import Any

from nmtkit.config.scoring import ForcedConfig
from nmtkit.errors import NmtkitError
from nmtkit.evaluate.contrastive import Accuracy, accuracies, read_contrasts
from nmtkit.evaluate.scorer import Scorer
from nmtkit.models.loading import load_model
from nmtkit.terminal import sanitize
from nmtkit.text.lines import open_output

notices = logging.getLogger(__name__)


def report_contrasts(
    model: str,
    path: Path,
    output: Path | None,
    config: ForcedConfig,
    encoding: str,
    for_programs: bool,
) -> None:
    contrasts = read_contrasts(path, encoding)
    checkpoint = load_model(model, config.source_lang, config.target_lang)
    if checkpoint.image_network:
        raise NmtkitError(f"{model} reads pictures, and a contrastive set has none.")
    scorer = Scorer(checkpoint, config)
    if not scorer.context:
        notices.info("This model reads no context, so it sees only the last sentence of each.")
    overall, by_group = accuracies(contrasts, scorer)
    with open_output(output) as stream:
        if for_programs:
            groups = {group: _describe(accuracy) for group, accuracy in by_group.items()}
            print(json.dumps(_describe(overall) | {"groups": groups}, indent=2), file=stream)
            return
        rows = [("Accuracy", overall), *((f"  {sanitize(g)}", a) for g, a in by_group.items())]
        width = max(len(label) for label, _ in rows)
        for label, own in rows:
            print(f"{label:{width}} {own.percent:5.1f}%  {own.right} of {own.total}", file=stream)


def _describe(accuracy: Accuracy) -> dict[str, Any]:
    return {"accuracy": accuracy.percent} | accuracy._asdict()
