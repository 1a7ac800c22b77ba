"""What a search keeps on the device. Axes: S slots; W places in a slot's beam; L positions.

Tokens are kept newest first and padded with `NOTHING`, so that the rules find the end of any
hypothesis in the same columns.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from nmtkit.search.state import Rules

NOTHING = -1


class Counts(NamedTuple):
    """The fields of `search.state.SLOT` with these names, each [S, 1]."""

    live: Tensor
    position: Tensor
    recalled: Tensor
    finished: Tensor
    limit: Tensor
    repeats: Tensor
    source_length: Tensor
    prefix_length: Tensor
    exact: Tensor
    allows_unknown: Tensor


class Beams(NamedTuple):
    counts: Tensor  # [fields of Counts, S, 1]
    pages: Tensor  # [S, any] of the cache, in the order of their use
    sources: Tensor  # [S, source positions] cache entries
    prefixes: Tensor  # [S, L]
    log_probs: Tensor  # [S, W]; -inf where no hypothesis lives
    inputs: Tensor  # [S, W] what the decoder reads next
    states: Tensor  # [S, W] in the grammar
    looped: Tensor  # [S, W]
    said: Tensor  # [S, W, L]
    echoes: Tensor  # [S, W, L] at p - 1, how many of the last tokens equal those p before them
    ancestors: Tensor  # [S, W, L]
    finished_scores: Tensor  # [S, W], best first; -inf where there is none
    finished_log_probs: Tensor
    finished_looped: Tensor
    finished_said: Tensor  # [S, W, L]

    @classmethod
    def empty(
        cls,
        slots: int,
        width: int,
        pages: int,
        source_length: int,
        length: int,
        device: torch.device,
    ) -> "Beams":
        def zeros(*shape: int, dtype: torch.dtype = torch.int64) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=device)

        return cls(
            counts=zeros(len(Counts._fields), slots, 1),
            pages=zeros(slots, pages),
            sources=zeros(slots, source_length),
            prefixes=zeros(slots, length),
            log_probs=zeros(slots, width, dtype=torch.float32).fill_(-torch.inf),
            inputs=zeros(slots, width),
            states=zeros(slots, width),
            looped=zeros(slots, width, dtype=torch.bool),
            said=zeros(slots, width, length),
            echoes=zeros(slots, width, length),
            ancestors=zeros(slots, width, length),
            finished_scores=zeros(slots, width, dtype=torch.float32),
            finished_log_probs=zeros(slots, width, dtype=torch.float32),
            finished_looped=zeros(slots, width, dtype=torch.bool),
            finished_said=zeros(slots, width, length),
        )

    def up_to(self, length: int) -> "Beams":
        """The same tensors, without the positions that no hypothesis has reached."""
        names = "said", "echoes", "ancestors", "finished_said"
        return self._replace(**{name: getattr(self, name)[..., :length] for name in names})


class Tables(NamedTuple):
    """A `Grammar` on the device."""

    classes: Tensor
    transitions: Tensor
    needs: Tensor
    end_id: int


def margins_of(beams: Beams, slots: Counts, rules: Rules) -> Tensor:
    """As `search.state.margin_of`, [S, 1]."""
    margins = float(rules.margin) * (0.5 + (1 - beams.log_probs[:, :1]) / (slots.position + 2))
    return margins.masked_fill(slots.exact > 0, torch.inf)
