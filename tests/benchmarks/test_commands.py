import json
from contextlib import redirect_stdout
from io import StringIO

from typer.testing import CliRunner

from layerscope.benchmarks import commands, harness, plain_loops
from layerscope.benchmarks.extraction import sentences
from layerscope.cli import app
from tests import hub


def test_the_script_gives_the_commands_numbers_and_others_are_noticed(tmp_path, monkeypatch):
    printed = StringIO()

    def run_here(module, *words):
        """New processes would spend many seconds on imports."""
        if module == "layerscope":
            assert CliRunner().invoke(app, list(map(str, words))).exit_code == 0
            return ""
        with redirect_stdout(printed):
            plain_loops.main(*words)
        return printed.getvalue()

    monkeypatch.setattr(commands, "_run", run_here)
    monkeypatch.setattr(harness, "MOST_REPEATS", 1)
    tokenizer = hub.letter_tokenizer(512)
    tokenizer.eos_token = "[SEP]"
    model = hub.saved(tmp_path / "model", "gpt2", tokenizer, vocab_size=200)
    table = commands._text_file(tmp_path / "texts.csv", sentences(None, 100))
    job = "", f"hf:{model}", table, ",".join(commands.METRICS), tmp_path / "out", 3
    assert [line.agrees for line in commands.against_script(*job)] == [None, True]
    assert (tmp_path / "out/report.html").exists()

    scores = json.loads(printed.getvalue())
    scores["linear"][0] -= 0.25
    monkeypatch.setattr(commands, "_run", lambda *_: json.dumps(scores))
    assert not commands.against_script(*job)[1].agrees
