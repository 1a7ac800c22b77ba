"""Self-contained HTML pages and figures, with text in any script.

Jinja and matplotlib are imported late, since most callers need only one of them.
"""

import io
import logging
import math
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from nmtkit.files import staged

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DPI, MAX_PIXELS = 150, 60e6
_UNDATED: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


logger = logging.getLogger(__name__)


def render(template: str, **values: Any) -> Iterator[str]:
    """The page in pieces, with all values escaped. In a script, templates use `|tojson`."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("nmtkit"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment.get_template(template).generate(values)


def save_figure(figure: "Figure", path: Path, kind: str) -> None:
    dpi = min(DPI, (MAX_PIXELS / math.prod(figure.get_size_inches())) ** 0.5)
    with staged(path) as partial:
        _save(figure, partial, kind, dpi=dpi, metadata=_UNDATED.get(kind))


def as_inline_svg(figure: "Figure") -> str:
    svg, no_metadata = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    _save(figure, svg, "svg", transparent=True, metadata=no_metadata)
    return "<svg" + svg.getvalue().partition("<svg")[2]


def _save(figure: "Figure", target: Path | IO[str], kind: str, **options: Any) -> None:
    import matplotlib
    from matplotlib.text import Text

    texts: list[Any] = figure.findobj(Text)
    families, lacking = _fonts(text.get_text() for text in texts)
    if lacking and kind != "svg":
        logger.info(
            "No font here has %s, so boxes stand for them. Install one, such as Noto, and delete "
            "the font list in %s; or write an SVG or HTML file, which use the viewer's fonts.",
            " ".join(sorted(lacking)[:8]),
            matplotlib.get_cachedir(),
        )
    for text in texts:
        text.set_fontfamily([*families, "sans-serif"])
        text.set_parse_math(False)
        text.set_usetex(False)
    settings: dict[Any, str] = {"svg.fonttype": "none", "svg.hashsalt": "nmtkit"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(target, format=kind, bbox_inches="tight", **options)


def _fonts(texts: Iterable[str]) -> tuple[list[str], set[str]]:
    """Installed font families that cover the texts, and the characters that none of them has."""
    from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

    lacking = {character for text in texts for character in text if character.isprintable()}
    upright = {f.name for f in fontManager.ttflist if f.style == "normal" and f.weight == 400}
    upright.discard("Last Resort High-Efficiency")  # It has a box for everything.
    families = []
    for family in "DejaVu Sans", *sorted(upright, key=lambda name: ("Sans" not in name, name)):
        font = get_font(findfont(FontProperties(family=[family])))
        if found := {character for character in lacking if font.get_char_index(ord(character))}:
            families.append(family)
            lacking -= found
        if not lacking:
            break
    return families, lacking
