"""Putting protected words, marks and capitals into a sentence's translation."""

import re
from collections import Counter
from collections.abc import Sequence

from nmtkit.engine.interface import Aligner
from nmtkit.text.alphabet import without_accents
from nmtkit.text.casing import lower, upper
from nmtkit.text.sentences import Edit, Range
from nmtkit.text.spans import SPACE_ENTITY, mnemonic_place
from nmtkit.translate.placeholders import Respelling, Sentence, Word
from nmtkit.translate.tag_projection import TagProjector
from nmtkit.translate.unknown_words import UNKNOWN

_WORD = re.compile(r"[^\W\d_]+")


def missing_terms(sentence: Sentence, text: str) -> list[Word]:
    """A term that stands twice in the source is wanted twice."""
    seen: Counter[str] = Counter()
    missing = []
    for term in sentence.terms:
        seen[term.wanted] += 1
        if seen[term.wanted] > len(_occurrences(term.wanted, text)):
            missing.append(term)
    return missing


def restore(sentence: Sentence, text: str, aligner: Aligner | None, language: str) -> str:
    for word in sentence.stand_ins:
        for start, end in reversed(_occurrences(word.wanted, text)[1:]):
            text = text[:start].removesuffix(" ") + text[end:]
    missing = [word for word in sentence.stand_ins if not _places(word.wanted, text)]
    if missing := missing + missing_terms(sentence, text):
        projector = TagProjector(sentence.text, text, aligner, _present(sentence, text))
        text = edited(text, projector.words(missing))
    # Two numbers may just have been placed side by side.
    edits = [
        (*(_places(word.wanted, text) or _found(word.wanted, text))[0], word.final)
        for word in sentence.stand_ins
    ]
    free = _blanked(text, edits)
    respelling, shouted = sentence.respelling, [(0, len(text))]
    is_in_part = respelling.shouted not in ((), ((0, len(sentence.text)),))
    if sentence.marks or is_in_part:
        projector = TagProjector(sentence.text, text, aligner, _present(sentence, text))
        edits += projector.marks(sentence.marks)
    if is_in_part:
        shouted = [projector.counterpart(*each) for each in respelling.shouted]
    letters = _with_names(list(text), free, respelling)
    for start, end in shouted if respelling.shouted else ():
        letters[start:end] = (upper(letter, language) for letter in letters[start:end])
    if any('\\"' in each for each in (*(m.text for m in sentence.marks), *(e[2] for e in edits))):
        letters = ['\\"' if letter == '"' else letter for letter in letters]
    if sentence.mnemonic:
        at, sign = mnemonic_place(sentence.mnemonic, free)
        edits.append((at, at, sign))
    return edited(letters, edits)


def is_plain(sentence: Sentence) -> bool:
    """Whether there is nothing to restore."""
    protected = sentence.stand_ins or sentence.terms or sentence.marks or sentence.mnemonic
    return not protected and not any(sentence.respelling)


def without_stand_ins(sentence: Sentence, text: str) -> str:
    """At the same length. They will be restored whatever the model made of them."""
    places = (at for word in sentence.stand_ins for at in _places(word.wanted, text))
    return _blanked(text, [(*at, "") for at in places]) if sentence.stand_ins else text


def _with_names(letters: list[str], text: str, respelling: Respelling) -> list[str]:
    """Each item takes the place of one character, so that offsets hold."""
    names, titled = (
        {without_accents(lower(name)): name for name in sorted(each)}
        for each in (respelling.names, respelling.titled)
    )
    words = list(_WORD.finditer(text)) if names or titled else []
    keys = ["", *(without_accents(lower(word[0])) for word in words), ""]
    for before, key, after, word in zip(keys, keys[1:], keys[2:], words, strict=False):
        name = names.get(key) or (titled.get(key) if before in titled or after in titled else None)
        if name and len(name) == len(word[0]):
            first = name[0].upper() if word[0][0].isupper() else name[0]
            letters[word.start() : word.end()] = first, *name[1:]
    if respelling.capitalized and (first_word := re.search(r"[\w\0]", text)):
        letters[first_word.start()] = letters[first_word.start()].title()
    return letters


def _blanked(text: str, edits: list[Edit]) -> str:
    letters = list(text)
    for start, end, _ in edits:
        letters[start:end] = "\0" * (end - start)
    return "".join(letters)


def _present(sentence: Sentence, text: str) -> list[Range]:
    stand_ins = [at for word in sentence.stand_ins for at in _places(word.wanted, text)[:1]]
    terms = [at for term in sentence.terms for at in _occurrences(term.wanted, text)]
    return stand_ins + terms + _found(UNKNOWN, text)


def edited(text: Sequence[str], edits: list[Edit]) -> str:
    parts: list[str] = []
    done = 0
    for start, end, new in sorted(edits, key=_order):
        parts += *text[done:start], new
        done = max(done, end)
    return "".join([*parts, *text[done:]])


def _order(edit: Edit) -> tuple[int, bool]:
    """At one offset, marks keep their order and come before a word that is replaced."""
    start, end, new = edit
    return start, end > start and new != SPACE_ENTITY


def _places(stand_in: str, text: str) -> list[Range]:
    """Where it stands alone, or failing that, where the model has joined it to something."""
    return _occurrences(stand_in, text) or ([] if stand_in.isdecimal() else _found(stand_in, text))


def _occurrences(phrase: str, text: str) -> list[Range]:
    """Where `phrase` stands in `text`, other than as part of a longer word or number."""
    return [
        (start, end)
        for start, end in _found(phrase, text)
        if not _join(text[start - 1 : start] + phrase[0]) and not _join(text[end - 1 : end + 1])
    ]


def _found(phrase: str, text: str) -> list[Range]:
    return [match.span() for match in re.finditer(re.escape(phrase), text)]


def _join(pair: str) -> bool:
    """Digits join digits, and letters that have case join those."""
    return len(pair) == 2 and (pair.isdigit() or all(c.lower() != c.upper() for c in pair))
