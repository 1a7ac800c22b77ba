"""Putting protected words and marks into a sentence's translation."""

from nmtkit.forced.alignment import Aligner
from nmtkit.translation.hiding import Sentence
from nmtkit.translation.placing import Edit, Placer


def has_all_terms(sentence: Sentence, text: str) -> bool:
    terms = sentence.terms
    return all(len(_occurrences(term, text)) >= terms.count(term) for term in terms)


def restore(sentence: Sentence, text: str, aligner: Aligner) -> str:
    stand_ins = dict(sentence.stand_ins)
    for stand_in in stand_ins:
        for start in reversed(_occurrences(stand_in, text)[1:]):
            text = text[:start].removesuffix(" ") + text[start + len(stand_in) :]
    wanted = [*stand_ins, *dict.fromkeys(sentence.terms)]
    if missing := [word for word in wanted if word not in text]:
        present = [_locate(word, text) for word in wanted if word in text]
        text = _edited(text, Placer(sentence.text, text, aligner).words(missing, present))
    edits = [(*_locate(stand_in, text), word) for stand_in, word in stand_ins.items()]
    if sentence.marks:
        kept = [_locate(word, text) for word in wanted]
        edits += Placer(sentence.text, text, aligner, kept).marks(sentence.marks)
    return _edited(text, edits)


def _edited(text: str, edits: list[Edit]) -> str:
    parts, done = [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        parts += text[done:start], new
        done = max(done, end)
    return "".join(parts) + text[done:]


def _locate(word: str, text: str) -> tuple[int, int]:
    start = (_occurrences(word, text) or [text.index(word)])[0]
    return start, start + len(word)


def _occurrences(phrase: str, text: str) -> list[int]:
    """Where `phrase` stands in `text`, other than as part of a longer word or number."""
    found, start = [], text.find(phrase)
    while start >= 0:
        end = start + len(phrase)
        if not _join(text[start - 1 : start] + phrase[0]) and not _join(text[end - 1 : end + 1]):
            found.append(start)
        start = text.find(phrase, end)
    return found


def _join(pair: str) -> bool:
    """Digits join digits, and letters that have case join those."""
    return len(pair) == 2 and (pair.isdigit() or all(c.lower() != c.upper() for c in pair))
