"""The first half of a step, for a fixed number of rows."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from nmtkit.kernels.interface import Choices, Lookup
from nmtkit.search.constraints import SHORTEST_LOOP
from nmtkit.search.device.state import NOTHING, Beams, Counts, Tables
from nmtkit.search.grammar import END, UNKNOWN
from nmtkit.search.state import PAGE, Rules


class Expansion(NamedTuple):
    rows: Any  # Each is slot * W + place: those of all live hypotheses, then idle ones.
    tokens: Any
    ancestors: Lookup
    sources: Lookup
    choices: Choices


def expand(beams: Beams, grammar: Tables, rules: Rules, count: int, spare: int) -> Expansion:
    """An idle row reads and writes only the `spare` cache entry, and its results are ignored."""
    slots, width = Counts(*beams.counts), beams.log_probs.shape[1]
    places = torch.arange(width, device=beams.counts.device)
    live = places < slots.live
    rows: Any = (~live).flatten().int().argsort(stable=True)[:count]

    def chosen(values: Tensor) -> Any:
        return values.expand(-1, width, *values.shape[2:]).flatten(0, 1)[rows]

    used = slots.source_length + slots.recalled + slots.position * width + places
    used = torch.where(live, used, 0)
    entries = beams.pages.gather(1, used // PAGE) * PAGE + used % PAGE
    read = torch.where(live, slots.recalled + slots.position, 0)
    beams.ancestors.scatter_(2, read[..., None], torch.where(live, entries, spare)[..., None])

    forced = slots.position < slots.prefix_length
    asked = torch.where(forced, beams.prefixes.gather(1, slots.position), NOTHING)
    banned = _banned(beams, slots, rules)
    if rules.stop_loops:
        beams.looped.logical_or_((banned[..., 0] != NOTHING) & ~forced)
    room = torch.where(forced, -1, slots.limit - slots.position)
    allowed = grammar.needs[chosen(beams.states)] <= chosen(room)[:, None]
    allowed[:, END].logical_and_(chosen(slots.position >= slots.limit.clamp(max=rules.min_length)))
    allowed[:, UNKNOWN].logical_and_(chosen(slots.allows_unknown > 0))

    tables: Any = beams.ancestors.flatten(0, 1), beams.sources, grammar.classes, None
    ancestors, sources, classes, margins = tables
    return Expansion(
        rows,
        chosen(beams.inputs),
        Lookup(ancestors, rows, chosen(read + 1)),
        Lookup(sources, rows // width, chosen(torch.where(live, slots.source_length, 1))),
        Choices(classes, allowed, chosen(banned), chosen(asked)[:, None], margins),
    )


def _banned(beams: Beams, slots: Counts, rules: Rules) -> Tensor:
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
