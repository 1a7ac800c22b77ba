"""Corpus scores, for people and for programs."""

import json
from collections.abc import Sequence

from nmtkit.metrics.corpus import Score


def as_table(scores: Sequence[Score]) -> str:
    """A line for each metric, which can be quoted whole."""
    rows = (f"{s.label:<5} {s.value:6.2f}  {s.signature}  {s.details}" for s in scores)
    return "\n".join(row.rstrip() for row in rows)


def as_json(scores: Sequence[Score], lines: int) -> str:
    values = {score.metric: score.value for score in scores}
    signatures = {score.metric: score.signature for score in scores}
    return json.dumps({**values, "lines": lines, "signatures": signatures}, indent=2)
