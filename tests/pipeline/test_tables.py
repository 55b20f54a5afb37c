"""A Hugging Face model on a table, in the pipeline."""

import json

import pandas as pd
import transformers

import layerscope
from tests import hub
from tests.api.test_texts_and_recordings import TAGS, WORDS


def test_words_give_pythons_profile_and_a_changed_table_is_read_again(project):
    folder = project.folder
    hub.text_model(folder / "bert")
    rows = [{"words": words, "pos": tags} for words, tags in zip(WORDS, TAGS, strict=True)]
    (folder / "tagged.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = {"probes": ["linear"], "control": True, "maps": False}
    project.edit("studies", [])
    project.edit("data.tagged", {"path": "tagged.jsonl", "label_column": "pos"})
    project.edit("models", {"bert": {"model": "hf:bert", "data": "tagged", **options}})
    project.inline()
    (probed,) = folder.glob("results/probes/*/profile.json")
    stored = layerscope.Profile.load(probed.parent)
    model = transformers.AutoModel.from_pretrained(folder / "bert")
    expected = layerscope.probe(model, pd.DataFrame(rows), label_column="pos", **options)
    pd.testing.assert_frame_equal(stored.table, expected.table, atol=1e-4)
    assert set(stored.samples["source"]) == set(expected.samples["source"])

    (folder / "tagged.jsonl").write_text("\n".join(map(json.dumps, rows[:40])))
    project.inline("check", "data", "features")
    features = layerscope.load_features("models/bert", folder)
    assert len(features.train_labels) + len(features.test_labels) == sum(map(len, WORDS[:40]))
