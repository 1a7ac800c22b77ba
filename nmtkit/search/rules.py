"""A step of the search: `expand` lists what may be said next, and `advance` keeps the best."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nmtkit.kernels.compiler import inline, kernel
from nmtkit.kernels.interface import Choices, Floats, Ints, Lookup, Packed
from nmtkit.search.state import NO_PAGE, Beams, Rules, free_entries, margin_of, row_of, take_entry
from nmtkit.search.token_filter import AFTER_PHRASE, END, START, UNKNOWN, UNREACHABLE, TokenFilter

# Short units must repeat for this many tokens to count as a loop, as in "1000000" or "ha ha ha".
_SHORTEST_LOOP = 8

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
_SAME_ENDING = 3


@inline
def most_copies(tokens: Ints) -> int:
    """The largest number of times that any phrase stands in a row."""
    most = 1
    for period in range(1, len(tokens) // 2 + 1):
        run = longest = 0
        for at in range(period, len(tokens)):
            run = run + 1 if tokens[at] == tokens[at - period] else 0
            longest = max(longest, run)
        most = max(most, 1 + longest // period)
    return most


@inline
def looping_token(tokens: Ints, repeats: int) -> int:
    """The token that would go on with a loop of `repeats` copies at the end of `tokens`, or -1."""
    last = len(tokens) - 1
    for period in range(1, len(tokens) // repeats + 1):
        needed, run = max(period * (repeats - 1), _SHORTEST_LOOP), 0
        while run < needed and run + period <= last:
            if tokens[last - run] != tokens[last - run - period]:
                break
            run += 1
        if run == needed:
            return tokens[last + 1 - period]
    return -1


@inline
def list_repeating_tokens(tokens: Ints, size: int, out: Ints) -> None:
    """List the tokens that would complete an n-gram of `size` for the second time."""
    count, tail = 0, len(tokens) - size + 1
    for start in range(tail):
        same = True
        for offset in range(size - 1):
            same &= tokens[start + offset] == tokens[tail + offset]
        if same:
            out[count] = tokens[start + size - 1]
            count += 1


@inline
def matched(tokens: Ints, phrase: Ints) -> int:
    """How much of the phrase, short of all of it, `tokens` ends with."""
    for length in range(min(len(phrase) - 1, len(tokens)), 0, -1):
        same = True
        for offset in range(length):
            same &= tokens[len(tokens) - length + offset] == phrase[offset]
        if same:
            return length
    return 0


@inline
def progress(tokens: Ints, token: int, met: int, phrases: Ints, offsets: Ints) -> tuple[int, int]:
    """The phrases held once `token` follows `tokens`, and how many phrase tokens are in place."""
    whole, partial, completed = 0, 0, False
    for index in range(len(offsets) - 1):
        phrase = phrases[offsets[index] : offsets[index + 1]]
        if met >> index & 1:
            whole += len(phrase)
            continue
        length = matched(tokens, phrase)
        length = length + 1 if phrase[length] == token else int(phrase[0] == token)
        if length < len(phrase):
            partial = max(partial, length)
        elif not completed:  # A phrase that is wanted twice must occur twice.
            completed, met, whole = True, met | 1 << index, whole + length
    return met, whole if completed else whole + partial


@inline
def loop_thresholds(sources: Packed, prompts: Packed) -> Ints:
    """Each slot's `repeats`: a repetitive source may have a repetitive translation."""
    ids, offsets, _ = sources if len(sources.ids) else prompts  # Which hold it, without an encoder.
    repeats = np.empty(len(offsets) - 1, np.int32)
    for number in range(len(repeats)):
        repeats[number] = 1 + 3 * most_copies(ids[offsets[number] : offsets[number + 1]]) // 2
    return repeats


@kernel
def open_slots(beams: Beams, indices: Ints, sources: Packed, prompts: Packed) -> Ints:
    """Start one empty hypothesis in each of these slots, and return entries for their sources."""
    entries, repeats = np.empty_like(sources.ids), loop_thresholds(sources, prompts)
    for number, index in enumerate(indices):
        start, stop = sources.offsets[number], sources.offsets[number + 1]
        slot, row = beams.slots[index], row_of(beams.slots, index, 0, 0)
        slot.live, slot.finished, slot.position, slot.entries, slot.page = 1, 0, 0, 0, NO_PAGE
        first = beams.hypotheses[row]
        first.log_prob, first.state, first.met, first.looped = 0, START, 0, False
        prompt = prompts.ids[prompts.offsets[number] : prompts.offsets[number + 1]]
        beams.tokens[row, 0], slot.prefilled = prompt[-1], len(prompt) - 1
        slot.source_length, slot.repeats = stop - start, repeats[number]
        for at in range(start, stop):
            entries[at] = beams.sources[index, at - start] = take_entry(beams.links, slot)
        for at in range(slot.prefilled):
            beams.ancestors[row, at] = take_entry(beams.links, slot)
    return entries


@kernel
def expand(
    beams: Beams, token_filter: TokenFilter, rules: Rules
) -> tuple[Ints, Lookup, Lookup, Choices]:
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
        token_filter.classes,
        np.zeros((count, token_filter.needs.shape[1]), np.bool_),
        np.full((count, 1 + (longest if rules.banned_ngram else 0)), -1, np.int32),
        np.full((count, asked), -1, np.int32),
        np.empty(count, np.float32),
    )
    n = 0
    for index, slot in enumerate(beams.slots):
        for place in range(slot.live):
            row = row_of(beams.slots, index, place, slot.position)
            read = slot.prefilled + slot.position
            beams.ancestors[row, read] = take_entry(beams.links, slot)
            tokens[n] = beams.tokens[row, slot.position]
            ancestors.rows[n], ancestors.lengths[n] = row, read + 1
            sources.rows[n], sources.lengths[n] = index, slot.source_length
            choices.margins[n] = margin_of(beams, index, rules)
            if slot.position < slot.prefix_length:
                choices.asked[n, 0] = beams.prefixes[index, slot.position]
            else:
                said = beams.tokens[row, 1 : slot.position + 1]
                _allow(choices, n, slot, beams.hypotheses[row], said, token_filter, rules)
                if slot.phrase_count:
                    _ask_for_phrases(choices, n, beams, index, row, token_filter)
            n += 1
    return tokens, ancestors, sources, choices


@inline
def _allow(
    choices: Choices,
    n: int,
    slot: Any,
    hypothesis: Any,
    said: Ints,
    token_filter: TokenFilter,
    rules: Rules,
) -> None:
    room = np.int16(slot.limit - slot.position)
    needs, allowed = token_filter.needs[hypothesis.state], choices.allowed[n]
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
    choices: Choices, n: int, beams: Beams, index: int, row: int, token_filter: TokenFilter
) -> None:
    """Have the next token of each missing phrase scored, however unlikely it is."""
    slot, hypothesis = beams.slots[index], beams.hypotheses[row]
    offsets = beams.phrase_offsets[index]
    choices.margins[n] = np.inf  # Its candidates fall into different banks.
    for number in range(slot.phrase_count if slot.position < slot.limit else 0):
        if not hypothesis.met >> number & 1:
            phrase = beams.phrases[index, offsets[number] : offsets[number + 1]]
            token = phrase[matched(beams.tokens[row, 1 : slot.position + 1], phrase)]
            if token_filter.needs[hypothesis.state, token_filter.classes[token]] != UNREACHABLE:
                choices.asked[n, number] = token


@kernel
def advance(
    beams: Beams, token_filter: TokenFilter, rules: Rules, log_probs: Floats, tokens: Ints
) -> Ints:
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
            _select(beams, index, token_filter, rules, candidates)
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
    beams: Beams, index: int, token_filter: TokenFilter, rules: Rules, candidates: NDArray[Any]
) -> None:
    """As in fairseq: an end counts if it ranks within the beam, and a beam of ends is enough."""
    slot = beams.slots[index]
    length, live = slot.position + 1, 0
    for rank, candidate in enumerate(candidates):
        if candidate.token == token_filter.end_id:
            if rank < slot.width:
                _finish(beams, index, candidate, candidate.log_prob / length**rules.lenpen)
        elif live < slot.width and not _is_overshadowed(beams, index, rules, candidate, live):
            row = row_of(beams.slots, index, live, length)
            live += 1
            for position in range(length):
                beams.tokens[row, position] = beams.tokens[candidate.parent, position]
            for position in range(slot.prefilled + length):
                beams.ancestors[row, position] = beams.ancestors[candidate.parent, position]
            beams.tokens[row, length] = candidate.token
            child, parent = beams.hypotheses[row], beams.hypotheses[candidate.parent]
            child.log_prob, child.met, child.looped = (
                candidate.log_prob,
                candidate.met,
                parent.looped,
            )
            child.state = token_filter.transitions[
                parent.state, token_filter.classes[candidate.token]
            ]
            if child.met != parent.met:
                child.state = AFTER_PHRASE
    # Under constraints the first to end are those that blurted their phrases out.
    enough = slot.finished == slot.width and not slot.phrase_count
    slot.position, slot.live = length, 0 if enough else live


@inline
def _is_overshadowed(beams: Beams, index: int, rules: Rules, candidate: Any, live: int) -> bool:
    """Whether a better hypothesis ends in the same tokens. It will go on alike, and stay ahead."""
    position = beams.slots[index].position
    if rules.margin == np.inf or beams.slots[index].exact or position < _SAME_ENDING:
        return False
    for place in range(live):
        row = row_of(beams.slots, index, place, position + 1)
        same = beams.tokens[row, position + 1] == candidate.token
        for at in range(position + 2 - _SAME_ENDING, position + 1):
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
