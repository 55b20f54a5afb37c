"""Tables as people save them give the clean file's rows, or a message that names the cause."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from layerscope import LayerscopeError
from layerscope.datasets.packed import pack, unpacked
from layerscope.datasets.sources import open_source, table_at
from layerscope.options import Options

TEXTS = ['Well, "no"; thanks', "two\nlines", "café", "NA", "=1+1", "007"]
LABELS = ["NA", "EU", "NA", "EU", "NA", "EU"]
FRAME = pd.DataFrame({"text": TEXTS, "label": LABELS})
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, name="t.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return table_at(Path(name), Options(**options))


def source(content, name="t.csv", **options):
    Path(name).write_text(content)
    return open_source(name, Options(**options), downloads=None)


SAVED = {
    "clean.csv": CLEAN,
    "semicolons.csv": FRAME.to_csv(index=False, sep=";"),
    "windows.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows.csv": "\n,\n" + CLEAN.replace("EU\n", "EU\n,\n\n"),
    "empty columns.csv": FRAME.assign(**{"": "", " ": ""}).to_csv(index=False),
    "index.csv": FRAME.to_csv(),
    "typed.csv": CLEAN.replace("text,label", "Text , LABEL").replace(",EU", ", EU "),
    "quoted.csv": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "tabs.tsv": FRAME.to_csv(index=False, sep="\t"),
    "lines.jsonl": "\ufeff" + FRAME.to_json(orient="records", lines=True).replace("\n", "\r\n\r\n"),
    "columns.parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_to_save_it_gives_the_same_rows(name):
    table = read(SAVED[name], name)
    assert (table.kind, table.inputs.tolist(), table.labels.tolist()) == ("text", TEXTS, LABELS)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.text(" a,;\t|\"\n'é", min_size=1).map(lambda text: f"x{text}y"), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_any_text_survives_any_delimiter(texts, delimiter):
    content = io.StringIO()
    csv.writer(content, delimiter=delimiter).writerows(
        [["text", "label"], *([t, "a"] for t in texts)]
    )
    assert read(content.getvalue()).inputs.tolist() == texts


def test_in_a_published_tsv_a_quote_is_text():
    table = read('sentence\tlabel\n"so bad\t0\n" fine " , really\t1\n', "t.tsv")
    assert table.inputs.tolist() == ['"so bad', '" fine " , really']


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        ("review,stars\na,1\n", "no column named text.*review, stars"),
        ("Reviews of 2020\ntext,label\na,1\n", "Line 2 .* first row must be the header"),
        ("text,label\na,1\nb, c,0\n", "Line 3 of t.csv has 3 cells"),
        ('text,label\na,1\n"b,0\nc,1\n', "Line 3 of t.csv has a quote"),
        ("text,label\n\na,1\n ,0\n", "Line 4 of t.csv: `text` is empty"),
        ("text,label\na,1\nb\n", "Line 3 of t.csv: `label` is empty"),
        ("text,label\na,1\ntext,label\n", "Line 3 .* repeats the header"),
        ("text,label,Label\na,1,2\n", "2 columns named 'label'"),
        ("text,label\na,1\nb,NA\nc,0\n", "Line 3 .* 'NA' among numbers"),
        ("text;label\na;1,5\nb;2\n", "Line 2 .* '1,5'. Write numbers like"),
        ("text,label\na,3\nb,−2\nc,1 200\n", "Line 3 .* '−2'. Write numbers like.* 2 rows"),
        ("text,label\na,good\nb,Good.\nc,good\n", "Line 3 .* 'Good.', and elsewhere 'good'"),
        ("text,label,split\na,1,train\nb,0,tset\n", "Line 3 .* 'tset', and not train"),
        ("image,label\nabsent.png,1\n", "Line 2 .* 'absent.png', and no such file"),
        ("words,tags\na b,X Y\nc d,X\n", "Line 3 .* not one label for each word"),
        ("words,tags\n['a' 'b'],['X' 'Y']\n", "Line 2 .* no list of words"),
        ("text,label\na,1\ncafé,0\n".encode("cp1252"), "Line 3 of t.csv is not UTF-8"),
    ],
)
def test_what_is_unclear_is_named(content, message):
    with pytest.raises(LayerscopeError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", '{"text": "a"}\n{"text": }', "Line 2 of t.jsonl is not JSON"),
        ("t.jsonl", '{"text": "a"}\n{"other": 1}', "Line 2 of t.jsonl: `text` is empty"),
        ("t.parquet", "text", "not Parquet"),
    ],
)
def test_other_formats_name_their_line_too(name, content, message):
    with pytest.raises(LayerscopeError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    ("cells", "target", "classes"),
    [
        (["1.0", "0", "1", "0.0"], "classes", ["0", "1"]),
        (["01", "1", "01", "1"], "classes", ["01", "1"]),
        (["0.5", "-2", "1e3", ".25"], "values", ["label"]),
    ],
)
def test_labels_are_numbers_only_if_all_of_them_are(cells, target, classes):
    opened = source("text,label\n" + "".join(f"a,{cell}\n" for cell in cells))
    assert (opened.target, opened.classes) == (target, classes)


@pytest.mark.parametrize("cell", ["a ][ 1", "\"['a', '][', '1']\"", '"[""a"", ""]["", ""1""]"'])
def test_words_in_a_cell(cell):
    table = read(f"words,tags\n{cell},X Y X\n")
    assert (table.inputs[0], table.labels[0].tolist()) == (["a", "][", "1"], ["X", "Y", "X"])


def test_options_name_other_columns_and_no_split_divides_a_group():
    rows = "".join(f"t{n},{n % 2},{n // 2 % 2},{n // 4}{'.0' * (n % 2)}\n" for n in range(40))
    names = {"input_column": "note", "label_column": ["Fever", "cough"], "group_column": "patient"}
    opened = source("note,fever,cough,patient\n" + rows, **names)
    assert (opened.target, opened.classes) == ("multilabel", ["fever", "cough"])
    assert len(opened.test.rows) == 8
    assert not {*(opened.train.rows // 4)} & {*(opened.test.rows // 4)}


def test_a_split_column_and_rows_without_a_label():
    parts = ["Train", "training", "train", "dev", "TEST", "test"]
    rows = "".join(f"a,{label},{part}\n" for label, part in zip([2, 3, -1, 2, 3, 2], parts))  # noqa: B905
    opened = source("text,label,split\n" + rows)
    assert (opened.train.rows.tolist(), opened.test.rows.tolist()) == ([0, 1], [4, 5])
    assert opened.classes == ["2", "3"]
    assert "Not used in t: the split dev." in opened.notes


def test_a_packed_source_holds_its_files_and_no_absolute_path(tmp_path):
    for row in range(6):
        Image.new("RGB", (8 + row, 8), (row, 0, 0)).save(f"{row}.png")
    rows = "".join(f"{tmp_path / f'{row}.png'},{row / 4},{row // 2}\n" for row in range(6))
    opened = source("path,label,group\n" + rows, str(tmp_path / "t.csv"))
    pack(opened, Path("a.zip"))
    pack(opened, Path("b.zip"))
    assert Path("a.zip").read_bytes() == Path("b.zip").read_bytes()
    assert str(tmp_path).encode() not in Path("a.zip").read_bytes()
    expected = [opened.test.pixels(row) for row in opened.test.rows]
    for file in tmp_path.glob("*.png"):
        file.unlink()
    again = unpacked(Path("a.zip"))
    for name in ("rows", "labels", "groups"):
        np.testing.assert_array_equal(getattr(again.test, name), getattr(opened.test, name))
    for row, pixels in zip(again.test.rows, expected, strict=True):
        np.testing.assert_array_equal(again.test.pixels(row), pixels)


@pytest.mark.parametrize("cell", ['"[-100, 1, 0]"', "[-100    1    0]", "[-100.  1.  0.]"])
def test_numbers_in_a_cell(cell):
    assert read(f"words,tags\na b c,{cell}\n").labels[0].tolist() == [-100, 1, 0]
    assert read(f"text,label\na,{cell}\n").labels.tolist() == [[-100, 1, 0]]


def test_a_sentence_beside_the_path_of_a_recording_is_its_transcript():
    Path("a.mp3").touch()
    Path("a.txt").touch()
    assert read("path\tsentence\na.mp3\tHello\n", "t.tsv").kind == "audio"
    assert read("path\tsentence\na.txt\tHello\n", "t.tsv").kind == "text"
