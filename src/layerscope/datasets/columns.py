"""Finding the inputs, labels, groups and splits among a table's columns."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from layerscope.datasets import audio, folders
from layerscope.datasets.embedded import as_file
from layerscope.datasets.tables import Cell, as_list, is_number_list
from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.labels import is_missing
from layerscope.options import Options

TEXT, WORDS, IMAGES, AUDIO = "text", "words", "images", "audio"
TEXT_NAMES, WORD_NAMES = ("text", "sentence"), ("words", "tokens")
FILE_NAMES = (
    "image",
    "img",
    "audio",
    "image_path",
    "audio_path",
    "path",
    "file",
    "file_name",
    "filename",
)
LABEL_NAMES = ("label", "labels", "target", "class", "y")
TAG_NAMES = ("tags", "ner_tags", "pos_tags", "upos")
NUMBER = re.compile(r"[+-]?(0|[1-9]\d*|(?=\.\d))(\.\d+)?([eE][+-]?\d+)?")
# Digits with a decimal comma, a thousands mark, a unit's sign, or another sort of minus.
ODD_NUMBER = re.compile(r"(?=.*\d)(?=.*[^\w\s.+-]|.*\d[\s-]|.*\..*\.)[\W\d]+")
IF_A_CLASS = "or set `task` to classification if it is a class of its own"
NO_VALUE = re.compile(r"(?i)#?n/?a|nan|null|none|[-–?.]|#[a-z/0]+[!?]")


@dataclass
class Table:
    """Each array has an entry for each row."""

    kind: str
    inputs: np.ndarray  # texts, lists of words, or files
    labels: np.ndarray | None = None  # For words, each entry may be a list with a label for each.
    label_columns: list[str] = field(default_factory=list)
    groups: np.ndarray | None = None
    parts: np.ndarray | None = None  # "train", "test", or one of the names for validation rows
    notes: list[str] = field(default_factory=list)

    @property
    def has_tags(self) -> bool:
        return self.labels is not None and self.labels.dtype == object


def objects(items: Sequence[Any]) -> np.ndarray:
    """NumPy would make lists of one length into columns."""
    return np.fromiter(items, object, len(items))


def input_names(pool: Any) -> tuple[str, ...]:
    texts = (*WORD_NAMES, *TEXT_NAMES) if pool == "tokens" else (*TEXT_NAMES, *WORD_NAMES)
    # Tables of recordings and pictures often have a transcript or a caption too.
    return *FILE_NAMES[:5], *texts, *FILE_NAMES[5:]


def plain_name(column: Any) -> str:
    return re.sub(r"[\s-]+", "_", str(column).strip().lower())


class Columns:
    """`folder` is where the table's paths start."""

    def __init__(self, frame: pd.DataFrame, name: str, folder: Path, options: Options) -> None:
        self._frame, self._name, self._folder, self._options = frame, name, folder, options

    def table(self) -> Table:
        options = self._options
        column = self._find(options.input_column, self._usual_inputs())
        if column is None:
            raise LayerscopeError(
                f"{self._name} has no column named text, words, image or audio. Name the one that "
                f"the model reads with `input_column`. {did_you_mean('text', self._names)}"
            )
        kind, inputs = self._inputs(column)
        given = (
            [options.label_column]
            if isinstance(options.label_column, str)
            else options.label_column
        )
        usual = (*TAG_NAMES, *LABEL_NAMES) if kind == WORDS else LABEL_NAMES
        found = [self._find(name, usual) for name in given or [""]]
        targets = [each for each in found if each is not None]
        groups = self._find(options.group_column, ("group", "groups"))
        parts = self._find(options.split_column, ("split",))
        used = {each.name for each in (column, *targets, groups, parts) if each is not None}
        notes = []
        if others := [name for name in self._frame.columns if name not in used and str(name)]:
            unused = f"Columns not used in {self._name}: {', '.join(map(str, others))}."
            notes.append(unused if targets else f"No column is named label. {unused}")
        return Table(
            kind,
            inputs,
            self._labels(targets, inputs if kind == WORDS else None) if targets else None,
            [str(each.name) for each in targets],
            None if groups is None else np.array(list(map(_as_id, groups))),
            None if parts is None else self._parts(parts),
            notes,
        )

    def _usual_inputs(self) -> Sequence[str]:
        """A text beside the paths of pictures or recordings is their caption or transcript."""
        media = folders.EXTENSIONS | audio.EXTENSIONS
        files = [
            plain_name(name)
            for name, cell in self._frame[:1].items()
            if plain_name(name) in FILE_NAMES and Path(str(*cell)).suffix.lower() in media
        ]
        return sorted(input_names(self._options.pool), key=lambda name: name not in files)

    @property
    def _names(self) -> list[str]:
        return [str(name) for name in self._frame.columns]

    def _find(self, given: str | None, usual: Sequence[str]) -> pd.Series | None:
        """Return a column, of which no cell is empty."""
        for wanted in [given] if given else usual:
            same = [
                at for at, name in enumerate(self._names) if plain_name(name) == plain_name(wanted)
            ]
            same = [at for at in same if self._names[at] == given] or same
            if len(same) > 1:
                raise LayerscopeError(f"{self._name} has {len(same)} columns named {wanted!r}.")
            if same:
                column = self._frame.iloc[:, same[0]]
                self._check(column, [_is_empty(cell) for cell in column], "is empty")
                return column
        if given:
            raise LayerscopeError(
                f"{self._name} has no column {given!r}. {did_you_mean(given, self._names)}"
            )
        return None

    def _check(self, column: pd.Series, is_bad: Any, problem: str) -> None:
        if rows := np.flatnonzero(is_bad).tolist():
            place = f"{column.index.name} {column.index[rows[0]]} of {self._name}"
            problem = problem.replace("CELL", repr(str(column.iloc[rows[0]])[:60]))
            more = f" {len(rows):,} rows are like it." if len(rows) > 1 else ""
            raise LayerscopeError(f"{place}: `{column.name}` {problem}.{more}")

    def _inputs(self, column: pd.Series) -> tuple[str, np.ndarray]:
        first, name = column.iloc[0], plain_name(column.name)
        suffixes = {
            Path(cell).suffix.lower() if isinstance(cell, str) else None for cell in column[:20]
        }
        is_named_file = name in FILE_NAMES or suffixes <= folders.EXTENSIONS | audio.EXTENSIONS
        if isinstance(first, list | tuple | np.ndarray) and np.ndim(first) > 1:
            self._check(column, [True], "holds pixels, and not a file or a PIL image")
        if is_named_file or isinstance(first, dict) or hasattr(first, "getbands"):
            return self._files(column)
        if name in WORD_NAMES or pd.api.types.is_list_like(first):
            lists = [as_list(cell) for cell in column]
            are_words = [words and all(isinstance(word, str) for word in words) for words in lists]
            self._check(column, [not each for each in are_words], "is CELL, and no list of words")
            return WORDS, objects([list(map(str, words or ())) for words in lists])
        return TEXT, objects([str(cell) for cell in column])

    def _files(self, column: pd.Series) -> tuple[str, np.ndarray]:
        names = (f"{column.index.name} {row}".lower() for row in column.index)
        files = [
            as_file(cell, self._folder, name) for cell, name in zip(column, names, strict=True)
        ]
        self._check(column, [file is None for file in files], "is CELL, and no such file exists")
        first = files[0]
        is_audio = Path(str(first)).suffix.lower() in audio.EXTENSIONS
        return AUDIO if is_audio or "audio" in plain_name(column.name) else IMAGES, objects(files)

    def _labels(self, columns: list[pd.Series], words: np.ndarray | None) -> np.ndarray:
        if len(columns) > 1:
            numbers = [self._values(column) for column in columns]
            for column, values in zip(columns, numbers, strict=True):
                is_text = [values.dtype.kind == "U" and not NUMBER.fullmatch(v) for v in values]
                self._check(column, is_text, "is CELL, and several label columns must be numbers")
            return np.stack(numbers, axis=1)
        (column,) = columns
        is_tags = words is not None and self._has_tags(column, words)
        first = column.iloc[0]
        if not (is_tags or pd.api.types.is_list_like(first) or is_number_list(first)):
            return self._values(column)
        lists = [as_list(cell) or [] for cell in column]
        counts = [len(row) for row in (lists[:1] * len(lists) if words is None else words)]
        self._check(
            column,
            [len(labels) != count for labels, count in zip(lists, counts, strict=True)],
            "has not one label for each word"
            if is_tags
            else "differs in length from the first row",
        )
        kind = Cell if isinstance(first, Cell) else lambda label: label
        each = [kind(label) for labels in lists for label in labels]
        flat = pd.Series(objects(each), column.index.repeat(counts), object, column.name)
        self._check(flat, [_is_empty(cell) for cell in flat], "has an empty entry")
        rows = np.split(self._values(flat), np.cumsum(counts)[:-1])
        return objects(rows) if is_tags else np.stack(rows)

    @staticmethod
    def _has_tags(column: pd.Series, words: np.ndarray) -> bool:
        if plain_name(column.name) in TAG_NAMES or pd.api.types.is_list_like(column.iloc[0]):
            return True
        lists = (as_list(cell) or () for cell in column)
        return 2 * sum(len(a) == len(b) for a, b in zip(lists, words, strict=True)) > len(words)

    def _values(self, column: pd.Series) -> np.ndarray:
        """Return numbers if all the cells are numbers, and otherwise text."""
        if all(isinstance(cell, bool | np.bool_) for cell in column):
            return column.to_numpy(bool)
        texts = pd.Series([_composed(cell) for cell in column], column.index, object, column.name)
        if all(isinstance(cell, str) and not isinstance(cell, Cell) for cell in column):
            return self._names_of_classes(texts)
        is_number = np.array([NUMBER.fullmatch(text) is not None for text in texts])
        if is_number.all():
            return np.array(pd.to_numeric(texts).tolist())
        if self._options.task != "classification":
            is_odd = np.array([ODD_NUMBER.fullmatch(text) is not None for text in texts])
            if (is_odd | is_number).all():
                self._check(column, is_odd, f"is CELL. Write numbers like -1234.5, {IF_A_CLASS}")
            is_mark = np.array([NO_VALUE.fullmatch(text) is not None for text in texts])
            has_fractions = texts[is_number].str.contains(r"\.\d*[1-9]").sum() > len(texts) / 2
            if has_fractions or (is_number.any() and (is_number | is_mark).all()):
                self._check(column, ~is_number, f"is CELL among numbers. Remove it, {IF_A_CLASS}")
        return self._names_of_classes(texts)

    def _names_of_classes(self, texts: pd.Series) -> np.ndarray:
        """Single letters may well be classes in both cases. Longer names are more likely slips."""
        spelled: dict[str, str] = {}
        for name in texts.value_counts().index if self._options.task == "auto" else ():
            plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
            if len(plain) > 1 and (usual := spelled.setdefault(plain, name)) != name:
                problem = f"is CELL, and elsewhere {usual!r}. Spell them alike, {IF_A_CLASS}"
                self._check(texts, texts == name, problem)
        return np.array(texts.tolist())

    def _parts(self, column: pd.Series) -> np.ndarray:
        names = [plain_name(cell).removesuffix("ing") for cell in column]
        known = ("train", *folders.TEST_NAMES, "dev")
        self._check(
            column, [name not in known for name in names], "is CELL, and not train, test or val"
        )
        return np.array(names)


def _is_empty(cell: Any) -> bool:
    if isinstance(cell, list | tuple | np.ndarray):
        return not len(cell)
    return (
        not cell.strip()
        if isinstance(cell, str)
        else not isinstance(cell, dict) and is_missing(cell)
    )


def _composed(cell: Any) -> str:
    return unicodedata.normalize("NFC", str(cell)).strip()


def _as_id(cell: Any) -> str:
    """A spreadsheet may write the id 12 as 12.0."""
    return re.sub(r"^(\d+)\.0+$", r"\1", _composed(cell))
