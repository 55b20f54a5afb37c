"""CSV files whose text stays text in a spreadsheet, and comes back unchanged."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from layerscope.files import printable

# A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
_NEEDS_APOSTROPHE = re.compile(r"^(?![+-]?\d+(\.\d+)?\Z)(?=[=+\-@\t\r'])")
_UNQUOTED_RETURN = re.compile(r'("[^"]*")|\r')


def as_csv(frame: pd.DataFrame) -> bytes:
    # The csv module quotes only the line breaks that its own line ending holds.
    text = _replace_text(frame, _NEEDS_APOSTROPHE, "'").to_csv(index=False, lineterminator="\r\n")
    return printable(_UNQUOTED_RETURN.sub(r"\1", text)).encode()


def read_csv(path: Path, types: dict[str, Any]) -> pd.DataFrame:
    # Before pandas 3, its own parser can change a float's last bit.
    floats = [name for name, kind in types.items() if kind is float]
    frame = pd.read_csv(
        path, dtype=types | dict.fromkeys(floats, object), keep_default_na=False, na_values=[""]
    )
    frame = frame.astype({name: float for name in floats if name in frame})
    return _replace_text(frame, re.compile("^'"), "")


def _replace_text(frame: pd.DataFrame, pattern: re.Pattern[str], new: str) -> pd.DataFrame:
    frame = frame.copy()
    for column in frame.select_dtypes(exclude="number"):
        texts = (value for value in frame[column].unique() if isinstance(value, str))
        if changed := {text: pattern.sub(new, text) for text in texts if pattern.match(text)}:
            frame[column] = frame[column].replace(changed)
    return frame
