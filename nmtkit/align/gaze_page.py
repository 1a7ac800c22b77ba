"""Gazes as one HTML page. Each photo stands in it once, behind a tiny veil for each word."""

import base64
import io
from collections.abc import Iterable
from typing import TextIO

from PIL import Image

from nmtkit.align.gaze import Gaze
from nmtkit.align.heat_map import is_right_to_left
from nmtkit.pages.rendering import render
from nmtkit.terminal import sanitize


def write_gaze_page(gazes: Iterable[Gaze], model: str, stream: TextIO) -> None:
    functions = {"embedded": _embedded, "is_right_to_left": is_right_to_left}
    stream.writelines(render("align/gaze.html", gazes=gazes, title=sanitize(model), **functions))


def _embedded(image: Image.Image, kind: str) -> str:
    image.save(file := io.BytesIO(), kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
