"""The exception for errors that users can fix."""


class PseudosalError(Exception):
    """A problem with the input or the workspace. The commands print it without a traceback."""
