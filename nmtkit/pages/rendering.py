"""Pages and figures that need no other file, in which text of any script stays text."""

from collections.abc import Iterator
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **values: Any) -> Iterator[str]:
    """The page in pieces, with all values escaped. `|tojson` is the way into a script."""
    environment = Environment(
        loader=PackageLoader("nmtkit", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    return environment.get_template(template).generate(values)
