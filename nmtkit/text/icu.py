"""ICU messages that choose among branches, as `{n, plural, one {# file} other {# files}}` does.

A branch is often part of a sentence. So the text around it is moved inside, each whole sentence is
translated, and what the translations have in common is moved out again.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from nmtkit.text.spans import Kind, Span

_HEAD = re.compile(r"\{\s*[\w.]+\s*,\s*(plural|selectordinal|select)\s*,(?:\s*offset:\s*\d+)?")
_KEY = re.compile(r"\s*(=?[\w.-]+)\s*\{")
_TAIL = re.compile(r"\s*\}")
_TEXT = re.compile(r"[^{}]+")
_ARGUMENT = re.compile(r"\{[^{}]*\}")
_TOKEN = re.compile(r"\{[^{}]*\}|<[^<>]*>|\s+|[^\s{}#<.,!?]+|\S")
# An apostrophe before a brace begins a quotation. One around a plain argument is left alone.
_QUOTING = re.compile(r"(?<!')'(?=[{}#])(?!\{\w+\}')")
_LONGEST, _LONGEST_MOVED, _DEEPEST = 10_000, 500, 8


class Branch(NamedTuple):
    opening: str  # As in ` one {`.
    message: "Message"


class Choice(NamedTuple):
    head: str
    branches: list[Branch]
    tail: str


Message = list[str | Choice]  # Begins and ends with text, and has text between any two choices.


def parse(line: str) -> Message | None:
    """The parsed line, or None unless it is a well-formed message with a choice."""
    if len(line) > _LONGEST or not _HEAD.search(line) or _QUOTING.search(line):
        return None
    try:
        message, end = _message(line, 0, 0)
    except ValueError:
        return None
    return message if end == len(line) else None


def render(message: Message) -> str:
    return "".join(text for text, _ in _pieces(message, None))


def syntax(message: Message) -> list[Span]:
    """Spans in the rendered message: its syntax as breaks, and each `#` of a plural as a word."""
    spans, at = [], 0
    for text, role in _pieces(message, None):
        if role == "{":
            spans.append(Span(at, at + len(text), Kind.BREAK))
        elif role:
            signs = (at + sign.start() for sign in re.finditer("(?<!&)#", text))
            number = "1" if role in ("one", "=1") else ""
            spans += (Span(sign, sign + 1, Kind.WORD, stand_in=number) for sign in signs)
        at += len(text)
    return spans


def with_whole_sentences(message: Message) -> Message:
    """The message with the text around each choice moved into all its branches."""
    parts = list(message)
    for at in range(1, len(parts), 2):
        before, choice, after = parts[at - 1 : at + 2]
        assert isinstance(before, str) and isinstance(choice, Choice) and isinstance(after, str)
        # Within another choice, a # could come to mean another number.
        if "#" not in before + after and len(before + after) <= _LONGEST_MOVED:
            parts[at - 1] = parts[at + 1] = ""
        else:
            before = after = ""
        branches = [
            Branch(opening, with_whole_sentences(_surrounded(before, inner, after)))
            for opening, inner in choice.branches
        ]
        parts[at] = choice._replace(branches=branches)
    return parts


def compacted(line: str) -> str:
    """Undoes `with_whole_sentences` as far as a translation's branches agree."""
    message = parse(escaped(line))
    return escaped(render(_factored(message)) if message else line)


def escaped(line: str) -> str:
    return _QUOTING.sub("''", line)


def _factored(message: Message) -> Message:
    parts = list(message)
    for at in range(1, len(parts), 2):
        choice = parts[at]
        assert isinstance(choice, Choice)
        inner = [_factored(branch.message) for branch in choice.branches]
        for side in (0, -1) if len(inner) > 1 else ():
            step = side or 1
            tokens = [_TOKEN.findall(str(each[side]))[::step] for each in inner]
            shared = [alike[0] for alike in takewhile(_can_move, zip(*tokens, strict=False))]
            if any(
                len(own) == len(shared) and len(each) == 1
                for own, each in zip(tokens, inner, strict=True)
            ):
                continue  # A branch would be left empty.
            for own, each in zip(tokens, inner, strict=True):
                each[side] = "".join(own[len(shared) :][::step])
            beside = [str(parts[at - step]), "".join(shared[::step])]
            parts[at - step] = "".join(beside[::step])
        openings = (branch.opening for branch in choice.branches)
        parts[at] = choice._replace(branches=list(map(Branch, openings, inner)))
    return parts


def _can_move(tokens: tuple[str, ...]) -> bool:
    return len(set(tokens)) == 1 and tokens[0] != "#"


def _surrounded(before: str, message: Message, after: str) -> Message:
    parts = list(message)
    parts[0] = before + str(parts[0])
    parts[-1] = str(parts[-1]) + after
    return parts


def _pieces(message: Message, key: str | None) -> Iterator[tuple[str, str | None]]:
    """The parts of the rendered message, each with "{" for syntax or else its plural key."""
    for part in message:
        if isinstance(part, str):
            yield part, key
            continue
        yield part.head, "{"
        is_select = part.head.split(",")[1].strip() == "select"
        for opening, inner in part.branches:
            yield opening, "{"
            yield from _pieces(inner, key if is_select else opening[:-1].strip())
            yield "}", "{"
        yield part.tail, "{"


def _message(line: str, at: int, depth: int) -> tuple[Message, int]:
    parts: Message = []
    text = ""
    while True:
        if head := _HEAD.match(line, at):
            choice, at = _choice(line, head, depth)
            parts += text, choice
            text = ""
        elif found := _TEXT.match(line, at) or _ARGUMENT.match(line, at):
            text, at = text + found[0], found.end()
        else:
            return [*parts, text], at


def _choice(line: str, head: re.Match[str], depth: int) -> tuple[Choice, int]:
    branches, at = [], head.end()
    while depth < _DEEPEST and (key := _KEY.match(line, at)):
        inner, at = _message(line, key.end(), depth + 1)
        if line[at : at + 1] != "}":
            raise ValueError
        branches.append(Branch(key[0], inner))
        at += 1
    if not branches or not (tail := _TAIL.match(line, at)):
        raise ValueError
    return Choice(head[0], branches, tail[0]), tail.end()
