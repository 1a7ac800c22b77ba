"""The one exception that nmtkit raises on purpose."""


class NmtkitError(Exception):
    """A mistake that the user can mend. The message names the place and the remedy."""
