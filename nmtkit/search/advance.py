"""The second half of a step: which of the model's candidates live on, and which are finished."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nmtkit.kernels.compiler import inline, kernel
from nmtkit.kernels.interface import Floats, Ints
from nmtkit.search.constraints import progress
from nmtkit.search.grammar import AFTER_PHRASE, Grammar
from nmtkit.search.state import Beams, Rules, free_entries, margin_of, row_of

CANDIDATE = np.dtype(
    [
        ("log_prob", "f4"),
        ("parent", "i4"),  # Its row.
        ("token", "i4"),
        ("met", "i4"),
        ("bank", "i4"),  # Phrase tokens in place. Only candidates of one bank are compared.
        ("turn", "i4"),  # Better candidates in its bank.
    ]
)
# A constrained search ends when nothing live is within this many nats of a finished hypothesis.
_CONSTRAINED_MARGIN = np.float32(4)
# Pruning keeps only the best of the hypotheses that end in this many equal tokens.
SAME_ENDING = 3


@kernel
def advance(beams: Beams, grammar: Grammar, rules: Rules, log_probs: Floats, tokens: Ints) -> Ints:
    """Extend the hypotheses in the order `expand` gave them. Returns the slots now complete."""
    room = np.empty(len(beams.finished) * log_probs.shape[1], CANDIDATE)
    complete = np.empty(len(beams.slots), np.int32)
    n = count = 0
    for index, slot in enumerate(beams.slots):
        if slot.live:
            rows = slice(n, n + slot.live)
            n += slot.live
            candidates = _rank(beams, index, rules, log_probs[rows], tokens[rows], room)
            if slot.phrase_count:
                candidates = _share_among_banks(beams, index, rules, candidates)
            _select(beams, index, grammar, rules, candidates)
            if not slot.live:
                free_entries(beams.links, slot)
                complete[count] = index
                count += 1
    return complete[:count]


@inline
def _rank(
    beams: Beams, index: int, rules: Rules, log_probs: Floats, tokens: Ints, room: NDArray[Any]
) -> NDArray[Any]:
    """The slot's candidates that survive pruning, best first."""
    slot = beams.slots[index]
    margin = _CONSTRAINED_MARGIN if slot.phrase_count else margin_of(beams, index, rules)
    floor = np.float32(-np.inf)
    if slot.finished >= rules.wanted:
        # What the finished hypothesis to beat would have at this length, at its own rate.
        rate = beams.finished[rules.wanted - 1, index].score
        floor = rate * np.float32(slot.position + 1) ** rules.lenpen - margin
    count = 0
    for place in range(slot.live):
        parent = row_of(beams.slots, index, place, slot.position)
        for column in range(log_probs.shape[1]):
            log_prob = beams.hypotheses[parent].log_prob + log_probs[place, column]
            if log_prob >= floor and log_prob > -np.inf:
                at = count
                while at and room[at - 1].log_prob < log_prob:
                    room[at] = room[at - 1]
                    at -= 1
                new = room[at]
                new.log_prob, new.parent, new.token = log_prob, parent, tokens[place, column]
                new.met = new.bank = new.turn = 0
                count += 1
                if not slot.phrase_count:
                    count = min(count, 2 * slot.width)
                    floor = max(floor, log_prob - margin)
    while count and room[count - 1].log_prob < floor:
        count -= 1
    return room[:count]


@inline
def _share_among_banks(
    beams: Beams, index: int, rules: Rules, candidates: NDArray[Any]
) -> NDArray[Any]:
    """Reorder so that banks take turns, the fullest first (Post and Vilar 2018)."""
    slot = beams.slots[index]
    offsets = beams.phrase_offsets[index, : slot.phrase_count + 1]
    best, turns = np.empty(offsets[-1] + 1, np.float32), np.zeros(offsets[-1] + 1, np.int32)
    count = fullest = 0
    for at in range(len(candidates)):
        new = candidates[at]
        said, met = (
            beams.tokens[new.parent, 1 : slot.position + 1],
            beams.hypotheses[new.parent].met,
        )
        new.met, new.bank = progress(said, new.token, met, beams.phrases[index], offsets)
        if not turns[new.bank]:
            best[new.bank] = new.log_prob
        keep = new.log_prob >= best[new.bank] - margin_of(beams, index, rules)
        for earlier in candidates[:count]:  # A token that was asked for may be in the top k too.
            keep &= earlier.parent != new.parent or earlier.token != new.token
        if keep:
            new.turn = turns[new.bank]
            turns[new.bank] += 1
            fullest = max(fullest, new.bank)
            candidates[count] = new
            count += 1
    ordered = np.empty(count, CANDIDATE)
    for at, new in enumerate(candidates[:count]):
        key, ahead = 2 * new.turn + (new.bank != fullest), 0
        for other_at, other in enumerate(candidates[:count]):
            ahead += (2 * other.turn + (other.bank != fullest), other_at) < (key, at)
        ordered[ahead] = new
    return ordered


@inline
def _select(
    beams: Beams, index: int, grammar: Grammar, rules: Rules, candidates: NDArray[Any]
) -> None:
    """As in fairseq: an end counts if it ranks within the beam, and a beam of ends is enough."""
    slot = beams.slots[index]
    length, live = slot.position + 1, 0
    for rank, candidate in enumerate(candidates):
        if candidate.token == grammar.end_id:
            if rank < slot.width:
                _finish(beams, index, candidate, candidate.log_prob / length**rules.lenpen)
        elif live < slot.width and not _is_overshadowed(beams, index, rules, candidate, live):
            row = row_of(beams.slots, index, live, length)
            live += 1
            for position in range(length):
                beams.tokens[row, position] = beams.tokens[candidate.parent, position]
            for position in range(slot.recalled + length):
                beams.ancestors[row, position] = beams.ancestors[candidate.parent, position]
            beams.tokens[row, length] = candidate.token
            child, parent = beams.hypotheses[row], beams.hypotheses[candidate.parent]
            child.log_prob, child.met, child.looped = (
                candidate.log_prob,
                candidate.met,
                parent.looped,
            )
            child.state = grammar.transitions[parent.state, grammar.classes[candidate.token]]
            if child.met != parent.met:
                child.state = AFTER_PHRASE
    # Under constraints the first to end are those that blurted their phrases out.
    enough = slot.finished == slot.width and not slot.phrase_count
    slot.position, slot.live = length, 0 if enough else live


@inline
def _is_overshadowed(beams: Beams, index: int, rules: Rules, candidate: Any, live: int) -> bool:
    """Whether a better hypothesis ends in the same tokens. It will go on alike, and stay ahead."""
    position = beams.slots[index].position
    if rules.margin == np.inf or beams.slots[index].exact or position < SAME_ENDING:
        return False
    for place in range(live):
        row = row_of(beams.slots, index, place, position + 1)
        same = beams.tokens[row, position + 1] == candidate.token
        for at in range(position + 2 - SAME_ENDING, position + 1):
            same &= beams.tokens[row, at] == beams.tokens[candidate.parent, at]
        if same and beams.hypotheses[row].met == candidate.met:
            return True
    return False


@inline
def _finish(beams: Beams, index: int, candidate: Any, score: float) -> None:
    slot, ranking = beams.slots[index], beams.finished[:, index]
    if slot.finished < slot.width:
        slot.finished += 1
    elif not slot.phrase_count or score <= ranking[slot.width - 1].score:
        return
    place = slot.finished - 1
    while place and ranking[place - 1].score < score:
        ranking[place] = ranking[place - 1]
        for position in range(ranking[place].length):
            token = beams.finished_tokens[place - 1, index, position]
            beams.finished_tokens[place, index, position] = token
        place -= 1
    new = ranking[place]
    new.score, new.log_prob, new.length = score, candidate.log_prob, slot.position
    new.looped = beams.hypotheses[candidate.parent].looped
    for position in range(slot.position):
        beams.finished_tokens[place, index, position] = beams.tokens[candidate.parent, position + 1]
