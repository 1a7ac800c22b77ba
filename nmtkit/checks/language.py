"""Whether a translation was left in the source's language, or is in a third."""

from collections.abc import Collection
from itertools import groupby

from nmtkit.text.language_id import label_of, log_likelihoods

_SIGNS = "!\"'(),.:;?[]«»“”„‘’¿¡…。、，！？"
# In nats, by which a language must be likelier than the target.
_COPIED_MARGIN = 8.0
_OTHER_MARGIN = 15.0
# Words without a capital, since names are rightly copied: in the whole, or in a part.
_FEWEST_COPIED, _FEWEST_COPIED_IN_PART = 2, 5


def is_untranslated(source: str, translation: str, target: str) -> bool:
    """Whether it repeats a stretch of the source that is not in the target language."""
    # Most translations are settled by this, at a tenth of the cost.
    shared = set(source.lower().split()).intersection(translation.lower().split())
    if len(shared) < 3 and source != translation:
        return False
    given, words = {word.lower(): word for word in _words(source)}, _words(translation.lower())
    for run in (
        [given[w] for w in run] for copied, run in groupby(words, given.__contains__) if copied
    ):
        is_whole = len(run) >= 0.8 * len(words)
        common = sum(map(_common_words, run))
        if is_whole and common and not any(word[0].isupper() for word in run[1:]):
            common += run[0].istitle()  # Its capital is the sentence's.
        is_long = common >= (_FEWEST_COPIED if is_whole else _FEWEST_COPIED_IN_PART)
        if is_long and _lead_over(target, " ".join(run)) > _COPIED_MARGIN:
            return True
    return False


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


def _common_words(word: str) -> int:
    """A run of Chinese or Thai is many words, and a name or an identifier is none."""
    if "\u0e00" <= word[0] < "\u1100" or word[0] >= "\u3040":
        return len(word) // 3
    return word == word.lower() and (word.isalpha() or not word.isascii())


def _lead_over(target: str, text: str, others: Collection[str] | None = None) -> float:
    if not text or not (label := label_of(target)):
        return 0
    scores = log_likelihoods(text)
    return max(scores[each] for each in others or scores) - scores[label]
