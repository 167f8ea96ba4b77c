"""The errors that a user can act on. The commands print them without a traceback."""


class TffairError(Exception):
    """A problem whose message names the cause and the remedy."""


class InputError(TffairError, ValueError):
    """A file, folder or setting that cannot be used as it is."""


class DivergedError(TffairError, ArithmeticError):
    """Training produced a loss or a weight that is not finite."""


class MissingEntryError(InputError, KeyError):
    """A stored file lacks an entry that tffair wrote."""

    __str__ = Exception.__str__  # KeyError's would quote the message.
