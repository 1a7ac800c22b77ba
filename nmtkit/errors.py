"""The one kind of exception that nmtkit raises on purpose, and counts for messages."""


class NmtkitError(Exception):
    """A mistake that the user can mend. The message names the place and the remedy."""


class DownloadError(NmtkitError):
    """The hub could not be reached, or did not give the files."""


def scores_not_finite() -> NmtkitError:
    return NmtkitError(
        "The model's scores are not finite: its weights are damaged, or they overflow. "
        "Use another checkpoint, or --precision fp32."
    )


def counted(number: int, noun: str) -> str:
    """Such as `1 pair` and `2,000 pairs`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
