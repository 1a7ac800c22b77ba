"""Users' text made safe to show, in a terminal or on a page."""

import re

from nmtkit.text.tokenizer import normalize

# Escape codes would drive a terminal, direction overrides would turn the text after them around,
# and XML has no way to write the last two.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def harmless(text: str) -> str:
    return _CONTROLS.sub("\ufffd", normalize(text))


def harmless_message(message: str) -> str:
    """With its lines and spacing kept, so that a file's name in it can be copied."""
    return "\n".join(_CONTROLS.sub("\ufffd", line) for line in message.split("\n"))
