"""CSV, TSV, JSONL and Parquet files as DataFrames. Each row's index says where it stands."""

import ast
import csv
import io
import json
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from layerscope.errors import LayerscopeError, needing_extras

SUFFIXES = (".csv", ".jsonl", ".ndjson", ".parquet", ".tsv")
DELIMITERS = ",;\t|"
NUMBER_LIST = re.compile(r"\[\s*[-+.]?\d[-+.,\deE\s]*\]")


class Cell(str):
    """Text from a CSV file, which may spell a number or a list."""


def is_table(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def read_table(path: Path) -> pd.DataFrame:
    if path.suffix.lower() == ".parquet":
        return _parquet(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise LayerscopeError(
            f"Line {line} of {path.name} is not UTF-8. Save the file with that encoding, which a "
            "spreadsheet calls CSV UTF-8."
        ) from None
    read = _delimited if path.suffix.lower() in (".csv", ".tsv") else _json_lines
    rows, columns = read(text, path.name)
    if not rows:
        raise LayerscopeError(f"{path.name} has no rows.")
    index = pd.Index(list(rows), name="Line")
    return pd.DataFrame(list(rows.values()), index, columns, dtype=object)


@needing_extras()
def _parquet(path: Path) -> pd.DataFrame:
    from pyarrow import ArrowException, parquet

    try:
        return numbered(parquet.read_table(path).to_pandas())
    except ArrowException as error:
        raise LayerscopeError(f"{path.name} is damaged or not Parquet: {error}") from error


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.reset_index(drop=True).rename_axis("Row")


def _json_lines(text: str, name: str) -> tuple[dict[int, Any], None]:
    rows = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            rows[number] = json.loads(line)
        except json.JSONDecodeError as error:
            raise LayerscopeError(
                f"Line {number} of {name} is not JSON ({error.msg}). Give one object a line."
            ) from None
        if not isinstance(rows[number], dict):
            raise LayerscopeError(f"Line {number} of {name} is not an object. Give one a line.")
    return rows, None


def _delimited(text: str, name: str) -> tuple[dict[int, Any], list[str]]:
    heading = text.lstrip().partition("\n")[0]
    delimiter = max(DELIMITERS, key=heading.count)
    try:
        rows = _records(text, name, delimiter=delimiter)
    except LayerscopeError:
        if delimiter != "\t":
            raise
        # Spreadsheets quote the cells of a TSV file, and in most published ones a quote is text.
        rows = _records(text, name, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    header = rows.pop(min(rows)) if rows else []
    for line, cells in rows.items():
        if any(cells[len(header) :]):
            raise LayerscopeError(
                f"Line {line} of {name} has {len(cells)} cells, and the first row names "
                f"{len(header)} column(s). The first row must be the header, and a text that "
                f"holds {delimiter!r} must be in quotes."
            )
        if cells == header:
            raise LayerscopeError(f"Line {line} of {name} repeats the header. Remove it.")
        cells[:] = (cells + [Cell()] * len(header))[: len(header)]
    return rows, list(map(str, header))


def _records(text: str, name: str, **dialect: Any) -> dict[int, list[Cell]]:
    """Unlike pandas, the csv module can refuse a stray quote, which would swallow later rows."""
    reader = csv.reader(io.StringIO(text), strict=True, skipinitialspace=True, **dialect)
    rows, line = {}, 1
    with ExitStack() as undo:
        undo.callback(csv.field_size_limit, csv.field_size_limit(2**31 - 1))
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    rows[line] = [Cell(cell.strip()) for cell in cells]
                line = reader.line_num + 1
        except csv.Error:
            raise LayerscopeError(
                f"Line {line} of {name} has a quote that does not enclose a cell. Put the whole "
                'cell in quotes, and double the quotes within it: "a ""b"" c".'
            ) from None
    return rows


def is_number_list(cell: Any) -> bool:
    return isinstance(cell, Cell) and NUMBER_LIST.fullmatch(cell) is not None


def as_list(cell: Any) -> list[Any] | None:
    """A CSV cell holds a list as Python or JSON writes it, or with spaces between its items."""
    if not isinstance(cell, str):
        return list(cell) if pd.api.types.is_list_like(cell) else None
    if is_number_list(cell):
        return [Cell(item.rstrip(".")) for item in cell[1:-1].replace(",", " ").split()]
    if not re.fullmatch(r"""(?s)\[ *['"].*\]""", cell):
        return cell.split()
    try:
        items = ast.literal_eval(cell)
    except (SyntaxError, ValueError):
        return None
    # NumPy writes a list with no commas, and Python would join its texts into one.
    return None if len(items) == 1 and "' '" in cell else items
