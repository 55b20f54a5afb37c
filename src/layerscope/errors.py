"""Errors that the user can act on. The commands show them as one line, with no traceback."""

import difflib
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# Typed passwords hold any character. Only an @ that follows a plain host and a slash is no login's.
LOGIN = re.compile(r"(?<=://)(?![^\s:/@]*(?::\d+)?/)(\S*)@")


class LayerscopeError(ValueError):
    """Bad input, or something missing from the machine. The message names the cause."""


class ModelError(LayerscopeError):
    """The user's model raised, so the fault is in its code and not in how it was named."""


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """Return a sentence with the valid names nearest to `name`."""
    valid = list(valid)
    if nearest := difflib.get_close_matches(name, valid, n=3):
        return f"Did you mean {' or '.join(map(repr, nearest))}?"
    return f"Choose from: {', '.join(valid[:20])}{', …' if len(valid) > 20 else '.'}"


def without_credentials(text: object) -> str:
    """Drop the user name and password from every URI in `text`."""
    text = re.sub(r"(?i)\b(password|token)=[^\s&]+", r"\1=***", str(text))
    return LOGIN.sub("", text)


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """End a command with one line and a non-zero status where a traceback would not help."""
    try:
        yield
    except (LayerscopeError, OSError) as error:
        sys.exit(f"error: {without_credentials(error)}")
    except KeyboardInterrupt:
        sys.exit(130)
