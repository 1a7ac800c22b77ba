"""The second half of a step. A further axis: C candidates of a slot, best first."""

from typing import NamedTuple

import torch
from torch import Tensor

from nmtkit.search.advance import SAME_ENDING
from nmtkit.search.device.state import Beams, Counts, Tables, margins_of
from nmtkit.search.state import Rules


class Candidates(NamedTuple):
    log_probs: Tensor  # -inf where there is none.
    parents: Tensor  # Their places.
    tokens: Tensor


def advance(
    beams: Beams, grammar: Tables, rules: Rules, rows: Tensor, log_probs: Tensor, tokens: Tensor
) -> None:
    """Extend the hypotheses in `rows`. A slot is complete once none of its own lives."""
    slots, width = Counts(*beams.counts), beams.log_probs.shape[1]
    candidates = _rank(beams, slots, rules, rows, log_probs, tokens)
    real, ends = candidates.log_probs > -torch.inf, candidates.tokens == grammar.end_id
    _finish(beams, slots, rules, candidates, (real & ends)[:, :width])
    going = real & ~ends & (slots.finished < width)
    if rules.margin != torch.inf:
        going &= ~_is_overshadowed(beams, slots, candidates) | (slots.exact > 0)
    kept = (~going).int().argsort(dim=1, stable=True)[:, :width]
    candidates = candidates._replace(log_probs=candidates.log_probs.masked_fill(~going, -torch.inf))
    _descend(beams, grammar, Candidates(*(each.gather(1, kept) for each in candidates)))
    slots.live.copy_(going.sum(1, keepdim=True).clamp(max=width))
    slots.position.add_(slots.live > 0)


def _rank(
    beams: Beams, slots: Counts, rules: Rules, rows: Tensor, log_probs: Tensor, tokens: Tensor
) -> Candidates:
    (count, width), offered = beams.log_probs.shape, log_probs.shape[1]

    def by_slot(values: Tensor) -> Tensor:
        spread = values.new_zeros(count * width, offered).index_copy_(0, rows, values)
        return spread.view(count, width, offered)

    totals = (beams.log_probs[..., None] + by_slot(log_probs)).flatten(1)
    totals = totals.nan_to_num(-torch.inf, -torch.inf, -torch.inf)
    totals, order = (each[:, : 2 * width] for each in totals.sort(descending=True, stable=True))
    # What the finished hypothesis to beat would have at this length, at its own rate.
    to_beat = beams.finished_scores[:, rules.wanted - 1, None] * _length_penalty(slots, rules)
    floor = torch.maximum(totals[:, :1], to_beat) - margins_of(beams, slots, rules)
    totals = torch.where(totals >= floor, totals, -torch.inf)
    return Candidates(totals, order // offered, by_slot(tokens).flatten(1).gather(1, order))


def _finish(
    beams: Beams, slots: Counts, rules: Rules, candidates: Candidates, ends: Tensor
) -> None:
    width = ends.shape[1]
    ends = ends & (slots.finished + ends.cumsum(1) <= width)
    slots.finished.add_(ends.sum(1, keepdim=True))
    log_probs, parents, _ = (each[:, :width] for each in candidates)
    scores = torch.where(ends, log_probs / _length_penalty(slots, rules), -torch.inf)
    order = torch.cat([beams.finished_scores, scores], 1).argsort(descending=True, stable=True)
    for old, new in (
        (beams.finished_scores, scores),
        (beams.finished_log_probs, log_probs),
        (beams.finished_looped, _take(beams.looped, parents)),
        (beams.finished_said, _take(beams.said, parents)),
    ):
        old.copy_(_take(torch.cat([old, new], 1), order[:, :width]))


def _is_overshadowed(beams: Beams, slots: Counts, candidates: Candidates) -> Tensor:
    before = _take(beams.said[..., : SAME_ENDING - 1], candidates.parents)
    endings = torch.cat([candidates.tokens[..., None], before], 2)
    alike = (endings[:, :, None] == endings[:, None]).all(3)
    return alike.tril(-1).any(2) & (slots.position >= SAME_ENDING)


def _descend(beams: Beams, grammar: Tables, children: Candidates) -> None:
    log_probs, parents, tokens = children
    tokens = tokens.masked_fill(log_probs == -torch.inf, grammar.end_id)
    said, new = _take(beams.said, parents), tokens[..., None]
    beams.echoes.copy_((_take(beams.echoes, parents) + 1) * (said == new))
    beams.said.copy_(torch.cat([new, said[..., :-1]], 2))
    beams.states.copy_(grammar.transitions[_take(beams.states, parents), grammar.classes[tokens]])
    for inherited in beams.ancestors, beams.looped:
        inherited.copy_(_take(inherited, parents))
    beams.log_probs.copy_(log_probs)
    beams.inputs.copy_(tokens)


def _length_penalty(slots: Counts, rules: Rules) -> Tensor:
    return (slots.position + 1).float() ** float(rules.lenpen)


def _take(values: Tensor, places: Tensor) -> Tensor:
    """values[s, places[s]] for each slot."""
    if values.dim() == 3:
        places = places[..., None].expand(-1, -1, values.shape[2])
    return values.gather(1, places)
