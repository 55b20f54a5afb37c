"""A sweep of the user's network on tables: every kind of target, and pretrained models."""

import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from sklearn.metrics import r2_score, roc_auc_score

import layerscope
from layerscope.pipeline.prepared import read_prepared
from layerscope.studies.custom.recipe import Training
from layerscope.studies.custom.study import CustomSettings
from layerscope.training import feeding
from layerscope.training.outcome import Workplace
from tests import networks
from tests.projects import TO_PROBES

ROWS, CPU = 120, torch.device("cpu")
RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 64, (ROWS, 4, 4), np.uint8)
PIXELS += RANDOM.integers(0, 192, (ROWS, 1, 4), np.uint8)
LEFT, RIGHT = PIXELS[:, :, 0].mean(1), PIXELS[:, :, 3].mean(1)
TABLE = pd.DataFrame(
    {
        "image": [f"scans/{row}.png" for row in range(ROWS)],
        "price": 300_000 + 1000.5 * LEFT,
        "left": (LEFT > 128).astype(int),
        "right": (RIGHT > 128).astype(int),
        "owner": np.arange(ROWS) // 4,
        "split": ["train"] * 80 + ["test"] * 40,
    }
)
ENTRY = {"path": "scans.csv", "input_column": "image", "split_column": "split"}
LINEAR = {"model": "networks:linear", "epochs": 30, "batch_size": 16, "learning_rate": 0.1}


@pytest.fixture
def project(project):
    shutil.copy(networks.__file__, project.folder)
    (project.folder / "scans").mkdir()
    for name, pixels in zip(TABLE["image"], PIXELS, strict=True):
        Image.fromarray(pixels).save(project.folder / name)
    TABLE.to_csv(project.folder / "scans.csv", index=False)
    project.edit("studies", [])
    project.edit("probes", {"custom": ["linear"], "maps": False})
    return project


def scores(project):
    trials = project.json("results/sweep/index.json")["trials"]
    outcomes = (project.json(f"results/sweep/{t['fingerprint']}/outcome.json") for t in trials)
    return {t["group"]: o["scores"] or o for t, o in zip(trials, outcomes, strict=True)}


def test_numbers_and_several_labels_are_learned_scored_and_reported(project):
    labels = {"prices": "price", "sides": ["left", "right"]}
    project.edit("data", {name: ENTRY | {"label_column": own} for name, own in labels.items()})
    project.edit("sweeps", {name: LINEAR | {"data": name, "validation": 0.2} for name in labels})
    project.inline()
    with project.as_current_folder(), torch.no_grad():
        inputs = torch.tensor(PIXELS[80:, None]) / 255
        prices, sides = (layerscope.load_network(f"{name}/seed0")(inputs) for name in labels)
    found, test = scores(project), TABLE[80:]
    assert found["prices"]["test_r2"] == pytest.approx(r2_score(test["price"], prices), abs=1e-5)
    expected = roc_auc_score(test[labels["sides"]], sides)
    assert found["sides"]["test_auroc"] == pytest.approx(expected)
    assert min(found["prices"]["test_r2"], found["sides"]["test_auroc"]) > 0.8
    runs = pd.read_csv(project.folder / "reports/runs.csv", index_col="run")
    assert runs.loc["prices/seed0", "validation_r2"] == pytest.approx(
        found["prices"]["validation_r2"]
    )
    project.run("git", "add", "--all")
    assert "scans" not in project.run("git", "diff", "--cached", "--name-only")


def test_streaming_trains_to_the_same_weights_and_no_group_is_divided(
    project, tmp_path, monkeypatch
):
    project.edit("data", {"scans": ENTRY | {"label_column": "left", "group_column": "owner"}})
    project.edit("sweeps", {"tiny": {"model": "networks:small", "data": "scans"}})
    project.inline("check")
    with project.as_current_folder():
        data = read_prepared()["scans"]
        source = data.source()
    keys = {"model": "tests.networks:small", "epochs": 2, "batch_size": 16, "augment": True}
    trained = []
    for share in (1, 0):
        monkeypatch.setattr(feeding, "SHARE_OF_MEMORY", share)
        training = Training(CustomSettings(**keys).on(data), source, CPU)
        trained.append(training.run(Workplace(CPU, tmp_path / str(share))))
        assert (training.train._held is None) == (share == 0)
    assert trained[0].curves == trained[1].curves
    torch.testing.assert_close(*(each.network.state_dict() for each in trained), atol=0, rtol=0)
    kept, held_out = (set(part.rows // 4) for part in (training.train, training.validation))
    assert (len(held_out), kept & held_out) == (2, set())


def test_an_own_loop_needs_no_labels(project):
    TABLE[["image"]].to_csv(project.folder / "scans.csv", index=False)
    project.edit("data", {"scans": {"path": "scans.csv"}})
    project.edit("probes", {"custom": ["dimension"], "maps": False})
    sweep = {"model": "networks:autoencoder", "data": "scans", "epochs": 3, "batch_size": 16}
    project.edit("sweeps", {"auto": sweep})
    with pytest.raises(layerscope.LayerscopeError, match="scans does not have labels"):
        project.inline("check")
    project.edit("sweeps.auto", sweep | {"train": "networks:reconstruct", "objective": "error"})
    assert "goes on without" not in project.inline()
    runs = pd.read_csv(project.folder / "reports/runs.csv")
    assert runs["error"][0] == pytest.approx(scores(project)["auto"]["error"])


WORDS = ["good", "bad", "the", "film", "was"]


def save_tiny_bert(folder, words):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = transformers.BertTokenizer({word: at for at, word in enumerate(vocabulary)})
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=10, num_hidden_layers=2, **sizes)
    transformers.BertModel(config).save_pretrained(folder)


def test_pretrained_models_are_fine_tuned_with_a_fresh_head(project):
    save_tiny_bert(project.folder / "bert", WORDS)
    start = timm.create_model("test_resnet").state_dict()
    save_file(start, project.folder / "start.safetensors")
    rows = [[*RANDOM.choice(WORDS[2:], 1 + row % 3), WORDS[row % 2]] for row in range(ROWS)]
    texts = pd.DataFrame({"text": list(map(" ".join, rows)), "label": np.arange(ROWS) % 2})
    texts.to_csv(project.folder / "texts.csv", index=False)
    tags = [["adjective" if word in WORDS[:2] else "other" for word in row] for row in rows]
    tagged = pd.DataFrame({"words": rows, "tags": tags})
    tagged.to_json(project.folder / "tags.jsonl", orient="records", lines=True)
    TABLE[74:84].to_csv(project.folder / "scans.csv", index=False)
    data = {"texts": {"path": "texts.csv"}, "tags": {"path": "tags.jsonl"}}
    project.edit("data", data | {"scans": ENTRY | {"label_column": "left"}})
    bert = {"model": "hf:bert", "epochs": 5, "batch_size": 8, "learning_rate": 0.01}
    resnet = {"model": "timm:test_resnet", "weights": "start.safetensors", "epochs": 1}
    sweeps = {name: bert | {"data": name} for name in data}
    project.edit("sweeps", sweeps | {"resnet": resnet | {"data": "scans", "probe": {"probes": []}}})
    assert "goes on without" not in project.inline(*TO_PROBES)

    found = scores(project)
    assert (found["texts"]["test_accuracy"], found["tags"]["test_accuracy"]) == (1, 1)
    tuned = layerscope.load_network("resnet/seed0", project.folder)
    assert tuned.fc.out_features == 2
    assert 0 < (tuned.conv1[0].weight - start["conv1.0.weight"]).abs().max() < 1e-3
    assert layerscope.load_network("tags/seed0", project.folder).classifier.out_features == 2
    project.run("git", "add", "--all")
    assert ".safetensors" not in project.run("git", "diff", "--cached", "--name-only")

    tokenizer = project.folder / "bert/tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace("film", "book"))
    with pytest.raises(layerscope.LayerscopeError, match=r"tokenizer\.json has changed"):
        layerscope.load_network("texts/seed0", project.folder)
