"""The error that users are meant to read."""


class InputError(ValueError):
    """Bad data, settings or files. The message names the cause and the remedy.

    The command line prints it without a traceback.
    """
