"""Moses tokenization and truecasing. sacremoses is slow to import, so it is imported late."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any


class Moses:
    """The steps before subwords, for one language."""

    def __init__(
        self, language: str, tokenize: bool, lowercase_words: Iterable[str] | None = None
    ) -> None:
        """`lowercase_words` turns truecasing on: they lose the capital that starts a sentence."""
        self.language = language
        self.tokenize = tokenize
        self.lowercase_words = None if lowercase_words is None else frozenset(lowercase_words)

    def description(self) -> dict[str, Any]:
        """The arguments that build this object again, fit for JSON."""
        words = None if self.lowercase_words is None else sorted(self.lowercase_words)
        return {"language": self.language, "tokenize": self.tokenize, "lowercase_words": words}

    def apply(self, lines: Iterable[str]) -> list[str]:
        if self.tokenize:
            tokenize = _tool("MosesTokenizer", self.language).tokenize
            lines = (tokenize(line, escape=False, return_str=True) for line in lines)
        words = self.lowercase_words
        return list(lines) if words is None else [_truecase(line, words) for line in lines]

    def undo(self, text: str) -> str:
        if self.lowercase_words is not None:
            text = _tool("MosesDetruecaser").detruecase(text, return_str=True)
        if self.tokenize:
            text = _tool("MosesDetokenizer", self.language).detokenize(text.split(), unescape=False)
        return text


def count_casings(lines: Iterable[str]) -> Counter[str]:
    """How often each spelling occurs, not counting the first word of a sentence."""
    weigh = _tool("MosesTruecaser").learn_truecase_weights
    return Counter(word for line in lines for _, word, _ in weigh(line.split()))


def usually_lowercase(casings: Counter[str]) -> list[str]:
    return [word for word, count in casings.items() if count > casings[word[0].upper() + word[1:]]]


def _truecase(text: str, lowercase_words: frozenset[str]) -> str:
    # sacremoses's truecaser also recases words inside a sentence, which nothing can undo.
    rules = _tool("MosesDetruecaser")
    words = text.split()
    at_start = True
    for index, word in enumerate(words):
        if at_start and (lowered := word[0].lower() + word[1:]) in lowercase_words:
            words[index] = lowered
        at_start = word in rules.SENT_END or (at_start and word in rules.DELAYED_SENT_START)
    return " ".join(words)


@cache
def _tool(name: str, *arguments: str) -> Any:
    import sacremoses

    return getattr(sacremoses, name)(*arguments)
