"""Absolute paths say who and where a user is, so none goes to a page or a tracking store."""

import os
import re
from collections.abc import Iterable

# The folders of a Unix or Windows path that stands on its own, and not within a URL or a word.
_FOLDER = r"""(?!\s)(?:[^/\\'"`\n]|(?<=\w)'(?=\w))+[/\\]+"""
_FOLDERS = re.compile(rf"""(?<![\w/\\.~)\]])(?:file://|[A-Za-z]:)?[/\\](?:{_FOLDER})+""")


def without_folders(text: str) -> str:
    """Cut each absolute path in a message down to its file name."""
    return _FOLDERS.sub("", text)


def relative_names(paths: Iterable[str]) -> dict[str, str]:
    """Return, for each path that leaves the current folder, the part below what they all share."""
    outside = {p: os.path.abspath(p) for p in paths if os.path.isabs(p) or p.startswith("..")}  # noqa: PTH100, PTH117
    if not outside:
        return {}
    # Each file keeps the folder that holds it, which is usually its class.
    above = {os.path.dirname(os.path.dirname(path)) for path in outside.values()}  # noqa: PTH120
    shared = os.path.commonpath(above)
    return {given: path[len(shared) :].lstrip("/\\") for given, path in outside.items()}
