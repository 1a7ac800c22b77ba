"""Gazes as one HTML page. Each photo stands in it once, behind a tiny veil for each word."""

import base64
import io
from collections.abc import Iterable
from typing import TextIO

from PIL import Image

from nmtkit.reports.alignment.gaze import Gaze
from nmtkit.reports.alignment.heat_map import is_right_to_left
from nmtkit.reports.harmless import harmless
from nmtkit.reports.page import render


def write_gaze_page(gazes: Iterable[Gaze], model: str, stream: TextIO) -> None:
    functions = {"embedded": _embedded, "is_right_to_left": is_right_to_left}
    stream.writelines(
        render("alignment/gaze.html", gazes=gazes, title=harmless(model), **functions)
    )


def _embedded(image: Image.Image, kind: str) -> str:
    image.save(file := io.BytesIO(), kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
