"""The one kind of exception that nmtkit raises on purpose, and messages that modules share."""


class NmtkitError(Exception):
    """A mistake that the user can correct. The message names the place and the remedy."""


class DownloadError(NmtkitError):
    """The hub could not be reached, or did not give the files."""


def scores_not_finite() -> NmtkitError:
    return NmtkitError(
        "The model's scores are not finite: its weights are damaged, or they overflow. "
        "Use another checkpoint, or --precision fp32."
    )


def refuse_newer_format(owner: object, kind: str, version: int, newest: int) -> None:
    """Raise if a file or folder was written in a later format than this nmtkit knows."""
    if version > newest:
        raise NmtkitError(
            f"{owner} has {kind} format {version}, and this nmtkit reads up to {newest}. "
            "Upgrade nmtkit."
        )


def counted(number: int, noun: str) -> str:
    """The number with its noun, such as `1 pair` and `2,000 pairs`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
