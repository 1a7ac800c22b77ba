"""The state and the rules of `search.rules` as tensor operations on all slots at once.

Tokens are kept newest first and padded with `NOTHING`, so that the rules find the end of any
hypothesis in the same columns.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from nmtkit.kernels.interface import Choices, Lookup
from nmtkit.search.rules import SAME_ENDING, SHORTEST_LOOP
from nmtkit.search.state import PAGE, Rules
from nmtkit.search.token_filter import END, UNKNOWN

NOTHING = -1


class Counts(NamedTuple):
    """The fields of `search.state.SLOT` with these names, each [S, 1]."""

    live: Tensor
    position: Tensor
    prefilled: Tensor
    finished: Tensor
    limit: Tensor
    repeats: Tensor
    source_length: Tensor
    prefix_length: Tensor
    exact: Tensor
    allows_unknown: Tensor


class DeviceBeams(NamedTuple):
    counts: Tensor  # [fields of Counts, S, 1]
    pages: Tensor  # [S, any] of the cache, in the order of their use
    sources: Tensor  # [S, source positions] cache entries
    prefixes: Tensor  # [S, L]
    log_probs: Tensor  # [S, W]; -inf where no hypothesis lives
    inputs: Tensor  # [S, W] what the decoder reads next
    states: Tensor  # [S, W] in the token_filter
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
    ) -> "DeviceBeams":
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

    def up_to(self, length: int) -> "DeviceBeams":
        """The same tensors, without the positions that no hypothesis has reached."""
        names = "said", "echoes", "ancestors", "finished_said"
        return self._replace(**{name: getattr(self, name)[..., :length] for name in names})


class Tables(NamedTuple):
    """A `Grammar` on the device."""

    classes: Tensor
    transitions: Tensor
    needs: Tensor
    end_id: int


def margins_of(beams: DeviceBeams, slots: Counts, rules: Rules) -> Tensor:
    """As `search.state.margin_of`, [S, 1]."""
    margins = float(rules.margin) * (0.5 + (1 - beams.log_probs[:, :1]) / (slots.position + 2))
    return margins.masked_fill(slots.exact > 0, torch.inf)


class Expansion(NamedTuple):
    rows: Any  # Each is slot * W + place: those of all live hypotheses, then idle ones.
    tokens: Any
    ancestors: Lookup
    sources: Lookup
    choices: Choices


def expand(
    beams: DeviceBeams, token_filter: Tables, rules: Rules, count: int, spare: int
) -> Expansion:
    """An idle row reads and writes only the `spare` cache entry, and its results are ignored."""
    slots, width = Counts(*beams.counts), beams.log_probs.shape[1]
    places = torch.arange(width, device=beams.counts.device)
    live = places < slots.live
    rows: Any = (~live).flatten().int().argsort(stable=True)[:count]

    def chosen(values: Tensor) -> Any:
        return values.expand(-1, width, *values.shape[2:]).flatten(0, 1)[rows]

    used = slots.source_length + slots.prefilled + slots.position * width + places
    used = torch.where(live, used, 0)
    entries = beams.pages.gather(1, used // PAGE) * PAGE + used % PAGE
    read = torch.where(live, slots.prefilled + slots.position, 0)
    beams.ancestors.scatter_(2, read[..., None], torch.where(live, entries, spare)[..., None])

    forced = slots.position < slots.prefix_length
    asked = torch.where(forced, beams.prefixes.gather(1, slots.position), NOTHING)
    banned = _banned(beams, slots, rules)
    if rules.stop_loops:
        beams.looped.logical_or_((banned[..., 0] != NOTHING) & ~forced)
    room = torch.where(forced, -1, slots.limit - slots.position)
    allowed = token_filter.needs[chosen(beams.states)] <= chosen(room)[:, None]
    allowed[:, END].logical_and_(chosen(slots.position >= slots.limit.clamp(max=rules.min_length)))
    allowed[:, UNKNOWN].logical_and_(chosen(slots.allows_unknown > 0))

    tables: Any = beams.ancestors.flatten(0, 1), beams.sources, token_filter.classes, None
    ancestors, sources, classes, margins = tables
    return Expansion(
        rows,
        chosen(beams.inputs),
        Lookup(ancestors, rows, chosen(read + 1)),
        Lookup(sources, rows // width, chosen(torch.where(live, slots.source_length, 1))),
        Choices(classes, allowed, chosen(banned), chosen(asked)[:, None], margins),
    )


def _banned(beams: DeviceBeams, slots: Counts, rules: Rules) -> Tensor:
    """The token that would go on with a loop, then those that would repeat an n-gram."""
    said, echoes = beams.said, beams.echoes
    banned = torch.full_like(said[..., :1], NOTHING)
    if rules.stop_loops:
        periods = torch.arange(1, said.shape[2] + 1, device=said.device)
        needed = (periods * (slots.repeats - 1)).clamp(min=SHORTEST_LOOP)
        found, shortest = (echoes >= needed[:, None]).int().max(2, keepdim=True)
        banned = torch.where(found > 0, said.gather(2, shortest), NOTHING)
    if rules.banned_ngram:
        repeating = torch.where(echoes >= rules.banned_ngram - 1, said, NOTHING)
        banned = torch.cat([banned, repeating], 2)
    return banned


class Candidates(NamedTuple):
    log_probs: Tensor  # -inf where there is none.
    parents: Tensor  # Their places.
    tokens: Tensor


def advance(
    beams: DeviceBeams,
    token_filter: Tables,
    rules: Rules,
    rows: Tensor,
    log_probs: Tensor,
    tokens: Tensor,
) -> None:
    """Extend the hypotheses in `rows`. A slot is complete once none of its own lives."""
    slots, width = Counts(*beams.counts), beams.log_probs.shape[1]
    candidates = _rank(beams, slots, rules, rows, log_probs, tokens)
    real, ends = candidates.log_probs > -torch.inf, candidates.tokens == token_filter.end_id
    _finish(beams, slots, rules, candidates, (real & ends)[:, :width])
    going = real & ~ends & (slots.finished < width)
    if rules.margin != torch.inf:
        going &= ~_is_overshadowed(beams, slots, candidates) | (slots.exact > 0)
    kept = (~going).int().argsort(dim=1, stable=True)[:, :width]
    candidates = candidates._replace(log_probs=candidates.log_probs.masked_fill(~going, -torch.inf))
    _descend(beams, token_filter, Candidates(*(each.gather(1, kept) for each in candidates)))
    slots.live.copy_(going.sum(1, keepdim=True).clamp(max=width))
    slots.position.add_(slots.live > 0)


def _rank(
    beams: DeviceBeams, slots: Counts, rules: Rules, rows: Tensor, log_probs: Tensor, tokens: Tensor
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
    beams: DeviceBeams, slots: Counts, rules: Rules, candidates: Candidates, ends: Tensor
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


def _is_overshadowed(beams: DeviceBeams, slots: Counts, candidates: Candidates) -> Tensor:
    before = _take(beams.said[..., : SAME_ENDING - 1], candidates.parents)
    endings = torch.cat([candidates.tokens[..., None], before], 2)
    alike = (endings[:, :, None] == endings[:, None]).all(3)
    return alike.tril(-1).any(2) & (slots.position >= SAME_ENDING)


def _descend(beams: DeviceBeams, token_filter: Tables, children: Candidates) -> None:
    log_probs, parents, tokens = children
    tokens = tokens.masked_fill(log_probs == -torch.inf, token_filter.end_id)
    said, new = _take(beams.said, parents), tokens[..., None]
    beams.echoes.copy_((_take(beams.echoes, parents) + 1) * (said == new))
    beams.said.copy_(torch.cat([new, said[..., :-1]], 2))
    beams.states.copy_(
        token_filter.transitions[_take(beams.states, parents), token_filter.classes[tokens]]
    )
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
