"""What a hypothesis's own tokens oblige it to, and forbid it."""

from nmtkit.kernels.compiler import inline
from nmtkit.kernels.interface import Ints

# Short units must repeat for this many tokens to count as a loop, as in "1000000" or "ha ha ha".
SHORTEST_LOOP = 8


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
        needed, run = max(period * (repeats - 1), SHORTEST_LOOP), 0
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
