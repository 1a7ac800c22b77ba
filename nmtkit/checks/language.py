"""Whether a translation was left in the source's language, or is in a third."""

from collections.abc import Collection
from itertools import groupby

from nmtkit.text.language_id import label_of, log_likelihoods

_SIGNS = "!\"'(),.:;?[]«»“”„‘’¿¡…。、，！？"
# In nats, by which a language must be likelier than the target.
_COPIED_MARGIN = 8.0
_OTHER_MARGIN = 15.0
# Copied words without a capital, since names are rightly copied.
_FEWEST_IN_ALL, _FEWEST_IN_A_STRETCH = 2, 5
_MOST = 0.75


def is_untranslated(source: str, translation: str, target: str, strict: bool = False) -> bool:
    """Whether most of it, or a stretch, is copied and not in the target language."""
    if strict and _lead_over(target, translation) > _COPIED_MARGIN / 2:
        return True
    # Most translations are settled by this, at a tenth of the cost.
    shared = set(source.lower().split()).intersection(translation.lower().split())
    if len(shared) < 3 and source != translation and not strict:
        return False
    given, words = {word.lower(): word for word in _words(source)}, _words(translation)
    # With a capital on either side, it may be a name.
    copies = [min(given.get(word.lower(), ""), word) for word in words]
    runs = [list(run) for copied, run in groupby(copies, bool) if copied]
    suspects = [run for run in runs if _common_words(run) >= _FEWEST_IN_A_STRETCH - 2 * strict]
    if len(copied := list(filter(None, copies))) >= (0.5 if strict else _MOST) * len(words):
        common = _common_words(copied)
        if common and not any(word[0].isupper() for word in copied[1:]):
            common += copied[0].istitle()  # Its capital is the sentence's.
        suspects += [copied] if common >= _FEWEST_IN_ALL else []
    margin = 0 if strict else _COPIED_MARGIN
    return any(_lead_over(target, " ".join(each)) > margin for each in suspects)


def is_in_other_language(
    source: str, translation: str, target: str, others: Collection[str] | None
) -> bool:
    """Going by the words that it did not copy. `others` are the labels to try, or None for all."""
    given = set(_words(source))
    own = " ".join(word for word in _words(translation) if word not in given)
    # Among many languages, one is bound to be close.
    margin = _OTHER_MARGIN if others and len(others) < 5 else 2 * _OTHER_MARGIN + len(own) / 4
    return _lead_over(target, own, others) > margin


def _words(text: str) -> list[str]:
    return [word for token in text.split() if (word := token.strip(_SIGNS)) and word[0].isalpha()]


def _common_words(words: list[str]) -> int:
    """A run of Chinese or Thai is many words, and a name or an identifier is none."""
    return sum(
        len(word) // 3
        if "\u0e00" <= word[0] < "\u1100" or word[0] >= "\u3040"
        else word == word.lower() and (word.isalpha() or not word.isascii())
        for word in words
    )


def _lead_over(target: str, text: str, others: Collection[str] | None = None) -> float:
    if not text or not (label := label_of(target)):
        return 0
    scores = log_likelihoods(text)
    return max(scores[each] for each in others or scores) - scores[label]
