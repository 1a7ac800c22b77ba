"""A fast neural machine translation toolkit."""

from typing import TYPE_CHECKING, Any

from nmtkit.errors import NmtkitError

if TYPE_CHECKING:
    from nmtkit.translate.translator import Translator

__all__ = ["NmtkitError", "Translator"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `nmtkit --help` and `nmtkit score` start at once.
    if name == "Translator":
        from nmtkit.translate.translator import Translator

        return Translator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
