"""The first half of a step: which hypotheses the model must read, and what each may say next."""

from typing import Any

import numpy as np

from nmtkit.kernels.compiler import inline, kernel
from nmtkit.kernels.interface import Choices, Ints, Lookup, Packed
from nmtkit.search.constraints import list_repeating_tokens, looping_token, matched, most_copies
from nmtkit.search.grammar import END, START, UNKNOWN, UNREACHABLE, Grammar
from nmtkit.search.state import NO_PAGE, Beams, Rules, margin_of, row_of, take_entry


@kernel
def loop_thresholds(sources: Packed) -> Ints:
    """Each slot's `repeats`: a repetitive source may have a repetitive translation."""
    repeats = np.empty(len(sources.offsets) - 1, np.int32)
    for number in range(len(repeats)):
        source = sources.ids[sources.offsets[number] : sources.offsets[number + 1]]
        repeats[number] = 1 + 3 * most_copies(source) // 2
    return repeats


@kernel
def open_slots(beams: Beams, indices: Ints, sources: Packed, openings: Packed) -> Ints:
    """Start one empty hypothesis in each of these slots, and return entries for their sources."""
    entries, repeats = np.empty_like(sources.ids), loop_thresholds(sources)
    for number, index in enumerate(indices):
        start, stop = sources.offsets[number], sources.offsets[number + 1]
        slot, row = beams.slots[index], row_of(beams.slots, index, 0, 0)
        slot.live, slot.finished, slot.position, slot.entries, slot.page = 1, 0, 0, 0, NO_PAGE
        first = beams.hypotheses[row]
        first.log_prob, first.state, first.met, first.looped = 0, START, 0, False
        opening = openings.ids[openings.offsets[number] : openings.offsets[number + 1]]
        beams.tokens[row, 0], slot.recalled = opening[-1], len(opening) - 1
        slot.source_length, slot.repeats = stop - start, repeats[number]
        for at in range(start, stop):
            entries[at] = beams.sources[index, at - start] = take_entry(beams.links, slot)
        for at in range(slot.recalled):
            beams.ancestors[row, at] = take_entry(beams.links, slot)
    return entries


@kernel
def expand(beams: Beams, grammar: Grammar, rules: Rules) -> tuple[Ints, Lookup, Lookup, Choices]:
    """The live hypotheses, slot by slot: last tokens, ancestors, sources and choices."""
    count = asked = longest = 0
    for slot in beams.slots:
        if slot.live:
            count += slot.live
            asked = max(asked, slot.phrase_count, int(slot.position < slot.prefix_length))
            longest = max(longest, slot.position)
    tokens = np.empty(count, np.int32)
    ancestors = Lookup(beams.ancestors, np.empty(count, np.int32), np.empty(count, np.int32))
    sources = Lookup(beams.sources, np.empty(count, np.int32), np.empty(count, np.int32))
    choices = Choices(
        grammar.classes,
        np.zeros((count, grammar.needs.shape[1]), np.bool_),
        np.full((count, 1 + (longest if rules.banned_ngram else 0)), -1, np.int32),
        np.full((count, asked), -1, np.int32),
        np.empty(count, np.float32),
    )
    n = 0
    for index, slot in enumerate(beams.slots):
        for place in range(slot.live):
            row = row_of(beams.slots, index, place, slot.position)
            read = slot.recalled + slot.position
            beams.ancestors[row, read] = take_entry(beams.links, slot)
            tokens[n] = beams.tokens[row, slot.position]
            ancestors.rows[n], ancestors.lengths[n] = row, read + 1
            sources.rows[n], sources.lengths[n] = index, slot.source_length
            choices.margins[n] = margin_of(beams, index, rules)
            if slot.position < slot.prefix_length:
                choices.asked[n, 0] = beams.prefixes[index, slot.position]
            else:
                said = beams.tokens[row, 1 : slot.position + 1]
                _allow(choices, n, slot, beams.hypotheses[row], said, grammar, rules)
                if slot.phrase_count:
                    _ask_for_phrases(choices, n, beams, index, row, grammar)
            n += 1
    return tokens, ancestors, sources, choices


@inline
def _allow(
    choices: Choices, n: int, slot: Any, hypothesis: Any, said: Ints, grammar: Grammar, rules: Rules
) -> None:
    room = np.int16(slot.limit - slot.position)
    needs, allowed = grammar.needs[hypothesis.state], choices.allowed[n]
    for kind in range(len(needs)):
        allowed[kind] = needs[kind] <= room
    allowed[END] &= slot.position >= min(rules.min_length, slot.limit)
    allowed[END] &= hypothesis.met == (1 << slot.phrase_count) - 1
    allowed[UNKNOWN] &= slot.allows_unknown != 0
    if rules.stop_loops:
        choices.banned[n, 0] = looping_token(said, slot.repeats)
        hypothesis.looped |= choices.banned[n, 0] >= 0
    if rules.banned_ngram:
        list_repeating_tokens(said, rules.banned_ngram, choices.banned[n, 1:])


@inline
def _ask_for_phrases(
    choices: Choices, n: int, beams: Beams, index: int, row: int, grammar: Grammar
) -> None:
    """Have the next token of each missing phrase scored, however unlikely it is."""
    slot, hypothesis = beams.slots[index], beams.hypotheses[row]
    offsets = beams.phrase_offsets[index]
    choices.margins[n] = np.inf  # Its candidates fall into different banks.
    for number in range(slot.phrase_count if slot.position < slot.limit else 0):
        if not hypothesis.met >> number & 1:
            phrase = beams.phrases[index, offsets[number] : offsets[number + 1]]
            token = phrase[matched(beams.tokens[row, 1 : slot.position + 1], phrase)]
            if grammar.needs[hypothesis.state, grammar.classes[token]] != UNREACHABLE:
                choices.asked[n, number] = token
