"""The exception that the command line reports as one line, without a traceback."""


class UserError(Exception):
    """An error in the user's input or settings. The message names the cause and, if known, the fix."""
