"""The one kind of exception that nmtkit raises on purpose."""


class NmtkitError(Exception):
    """A mistake that the user can mend. The message names the place and the remedy."""


class DownloadError(NmtkitError):
    """The hub could not be reached, or did not give the files."""


def scores_not_finite() -> NmtkitError:
    return NmtkitError(
        "The model's scores are not finite: its weights are damaged, or they overflow. "
        "Use another checkpoint, or --precision fp32."
    )
