"""Whether a translation is too short to say all that its source does."""

import re

from nmtkit.text.languages import language_of

# The Latin letters that it takes to say as much as one character of these scripts does.
_WEIGHTS = {
    re.compile("[\u3400-\u9fff\uf900-\ufaff]"): 3.3,  # Han
    re.compile("[\u3040-\u30ff]"): 1.4,  # Kana
    re.compile("[\uac00-\ud7af]"): 2.3,  # Hangul
    re.compile("[\u1200-\u139f]"): 1.7,  # Ethiopic
    re.compile("[\u0590-\u06ff]"): 1.25,  # Hebrew and Arabic
    re.compile("[\u0e00-\u0eff]"): 1.1,  # Thai and Lao
}
_WORDINESS = dict.fromkeys(["de", "nl", "fr", "es", "it", "pt", "ca", "ro", "el"], 1.13)
_OTHER_SCRIPT = re.compile("[\u0590-\uffff]")
# The share that must be left, less an allowance that lets short sentences vary more.
_LEAST_SHARE = 0.75
_ALLOWANCE = 1.8


def is_much_shorter(source: str, translation: str, languages: tuple[str, str]) -> bool:
    size = _size(source, languages[0])
    return _size(translation, languages[1]) < _LEAST_SHARE * size - _ALLOWANCE * size**0.5 - 4


def is_of_usual_length(source: str, translation: str, languages: tuple[str, str]) -> bool:
    return _size(translation, languages[1]) >= _LEAST_SHARE * _size(source, languages[0])


def _size(text: str, language: str) -> float:
    """In the letters that English would take."""
    size: float = len(text)
    if not text.isascii() and _OTHER_SCRIPT.search(text):
        size += sum(len(each.findall(text)) * (weight - 1) for each, weight in _WEIGHTS.items())
    return size / _WORDINESS.get(language_of(language), 1)
