"""The errors that streamdml raises on purpose."""

import reprlib


class InputError(ValueError):
    """A point, a piece of evidence or an option was refused, and nothing was changed."""


class FormatError(ValueError):
    """A saved file is damaged, of another kind, or from a newer release."""


class DamageError(FormatError):
    """The bytes are not those that were written, so an older copy may stand in for them."""


class StreamError(RuntimeError):
    """A stream cannot go on until someone acts: on credentials, a lock or lost records, say."""


def in_row(error: InputError, row: int, rows: int) -> InputError:
    """Say which row of a batch was refused, unless it is the only one."""
    return InputError(f"row {row}: {error}") if rows > 1 else error


_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 80


def brief(value: object) -> str:
    """Quote a user's value for a message: short, and with control characters escaped."""
    try:
        return _BRIEF.repr(value)
    except ValueError:  # Python refuses to print an integer of thousands of digits.
        return "a huge integer"


def printable(value: object) -> str:
    """Show a user's text as it is, but for characters that a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))
