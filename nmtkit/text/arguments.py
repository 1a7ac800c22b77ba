"""Placeholders such as `%s` and `{}`, which take their arguments in the order that they stand.

A translation that reorders them must number them. Each is given its number while the line is
translated, and the numbers are taken off again if the order turns out the same.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count

from nmtkit.text.spans import Kind, Span

_PRINTF = re.compile(r"%(?![A-Z_]{2,}%)([-+#0']?[\d*.]*[hlLjzt]{0,2}[sdiufFeEgGxXocpr@])")
_BRACES = re.compile(r"\{([!:][^{}]*)?\}")
# Within a tag or an address, where %2f is something else.
_PLAIN_PRINTF = re.compile(r"%([sd])\b")
_MOST = 100  # A line with more is no format string.


def numbered(line: str, spans: Sequence[Span]) -> tuple[list[Span], Callable[[str], str] | None]:
    """The spans with numbered targets, and what takes needless numbers off a translation."""
    printf, braces = count(1), count()
    plain: dict[str, str] = {}

    def number(found: re.Match[str]) -> str:
        if found[0][0] == "{":
            new = f"{{{next(braces)}{found[1] or ''}}}"
        else:  # A width that is an argument comes before the value.
            rest = re.sub(r"\*", lambda _: f"*{next(printf)}$", found[1])
            new = f"%{next(printf)}${rest}"
        plain[new] = found[0]
        return new

    result = []
    for span in spans:
        seen = line[span.start : span.end]
        whole = _PRINTF.fullmatch(seen) or _BRACES.fullmatch(seen)
        new = number(whole) if whole else _PLAIN_PRINTF.sub(number, seen)
        result.append(span._replace(target=new) if new != seen and span.kind != Kind.TERM else span)
    if not 2 <= len(plain) <= _MOST or any(new in line for new in plain):
        return list(spans), None
    return result, partial(_without_needless_numbers, plain)


def _without_needless_numbers(plain: dict[str, str], line: str) -> str:
    for sign in "%{":
        if own := [new for new in plain if new[0] == sign]:
            pattern = re.compile("|".join(map(re.escape, own)))
            if pattern.findall(line) == own:
                line = pattern.sub(lambda found: plain[found[0]], line)
    return line
