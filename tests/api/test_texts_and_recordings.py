"""Hugging Face models on tables, through the command and through Python."""

import json
import shutil

import datasets
import numpy as np
import pandas as pd
import pytest
import soundfile
import tokenizers
import torch
import torchvision
import transformers
from PIL import Image
from typer.testing import CliRunner

import layerscope
from layerscope import LayerscopeError
from layerscope.capture.loading import load_model
from layerscope.capture.sources import source_features
from layerscope.capture.untrained import untrained_copy
from layerscope.cli import app
from layerscope.datasets.sources import open_source
from layerscope.feature_files import read_features, write_features
from layerscope.options import Options
from tests import hub

RANDOM = np.random.default_rng(0)
KINDS = {"noun": ["ant", "bee", "cow"], "verb": ["do", "eats"], "stop": ["!", "."]}
TAGS = [RANDOM.choice(list(KINDS), RANDOM.integers(2, 7)).tolist() for _ in range(60)]
WORDS = [[str(RANDOM.choice(KINDS[tag])) for tag in tags] for tags in TAGS]
TEXTS = [f"{' '.join(words)} <b>{row}" for row, words in enumerate(WORDS)]
LABELS = [tags[0] for tags in TAGS]
FRAME = pd.DataFrame({"Text": TEXTS, "Label": LABELS})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return hub.text_model(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def model(folder):
    return transformers.AutoModel.from_pretrained(folder).requires_grad_(False)


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def states(model, text):
    return model(**hub.letter_tokenizer()(text, return_tensors="pt"))[0][0]


def run(arguments):
    words = ["probe", "--out", "out", "--probes", "linear", "--no-maps", *arguments.split()]
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def features_of(spec, data, **options):
    source = open_source(data, Options(**options), downloads=None)
    return source, next(source_features(load_model(spec), source, Options(**options)))


FORMS = {
    "pair": lambda: (TEXTS, LABELS),
    "arrays": lambda: (np.array(TEXTS), np.array(LABELS)),
    "series": lambda: (FRAME["Text"][::-1][::-1], FRAME["Label"]),
    "frame": lambda: FRAME.set_axis(range(60, 0, -1)),
    "columns": lambda: {"text": TEXTS, "label": LABELS},
    "samples": lambda: list(zip(TEXTS, LABELS, strict=True)),
    "dicts": lambda: FRAME.to_dict("records"),
    "data set": lambda: datasets.Dataset.from_pandas(FRAME).class_encode_column("Label"),
    "file": lambda: FRAME.to_parquet("texts.parquet") or "texts.parquet",
}


@pytest.mark.parametrize("form", FORMS)
def test_texts_in_any_form_are_read_by_the_models_own_tokenizer(form, model):
    features, labels = layerscope.extract(model, FORMS[form](), pool="last")
    expected = torch.stack([states(model, text)[-1] for text in TEXTS])
    np.testing.assert_allclose(features["encoder.layer.1"], expected, atol=1e-5)
    assert labels.tolist() == LABELS


def test_the_command_and_python_agree_and_texts_stay_text(folder, model):
    FRAME.to_csv("texts.csv", index=False, sep=";", encoding="utf-8-sig")
    assert "48 training and 12 test rows" in run(f"--model hf:{folder} --data texts.csv")
    by_command = layerscope.Profile.load("out")
    by_python = layerscope.probe(model, FRAME, probes="linear", maps=False)
    pd.testing.assert_frame_equal(by_command.table, by_python.table)
    assert by_command.texts
    for key, text in by_command.texts.items():
        assert text == TEXTS[int(key.partition("/")[2])]
    assert str(folder) not in by_command.name


def test_two_tables_keep_their_own_indices_and_their_labels_own_type(model):
    numbers = [len(label) + (label == "verb") for label in LABELS]
    train, test = (TEXTS[:40], numbers[:40]), (TEXTS[40:], numbers[40:])
    profile = layerscope.probe(model, train, test, probes="linear", maps=False)
    tested = profile.samples.query("split == 'test'").sort_values("index")
    assert tested["index"].tolist() == list(range(20))
    assert tested["label"].tolist() == list(map(str, numbers[40:]))
    assert profile.estimator("embeddings").classes_.tolist() == [4, 5]


def test_long_texts_are_cut_and_counted(model):
    texts = [*TEXTS[:10], "a" * 63, "b " * 100]
    assert "2 text(s) were cut to 64 tokens." in layerscope.probe(model, texts, probes="cka").notes


def test_each_word_is_the_row_of_its_first_piece(model):
    features, tags = layerscope.extract(model, {"words": WORDS, "tags": TAGS})
    expected = [
        states(model, " ".join(words))[1 + np.cumsum([0, *map(len, words[:-1])])] for words in WORDS
    ]
    np.testing.assert_allclose(features["encoder.layer.1"], torch.cat(expected), atol=1e-5)
    assert tags.tolist() == np.concatenate(TAGS).tolist()


def test_tokenised_rows_are_the_tokens_whose_label_is_not_minus_100(model):
    tokenised = hub.letter_tokenizer()(TEXTS[:5])["input_ids"]
    labels = [[-100, *range(len(ids) - 3), -100, -100] for ids in tokenised]
    data = datasets.Dataset.from_dict({"input_ids": tokenised, "labels": labels})
    features, found = layerscope.extract(model, data, pool="tokens")
    expected = torch.cat([states(model, text)[1:-2] for text in TEXTS[:5]])
    np.testing.assert_allclose(features["encoder.layer.1"], expected, atol=1e-5)
    assert found.tolist() == [label for row in labels for label in row if label >= 0]
    assert "pooler" not in features


def tagged_file():
    rows = [{"words": words, "tags": tags} for words, tags in zip(WORDS, TAGS, strict=True)]
    with open("tagged.jsonl", "w") as file:  # noqa: PTH123
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return "tagged.jsonl"


def test_tokens_are_sampled_during_capture_and_traced_to_their_words(folder):
    printed = run(f"--model hf:{folder} --data {tagged_file()} --max-rows 30 --control")
    assert "30 training and 30 test rows" in " ".join(printed.split())
    profile = layerscope.Profile.load("out")
    rows = {"train": set(), "test": set()}
    for sample in profile.samples.itertuples():
        row, place = (int(part.split()[1]) for part in sample.source.split(","))
        assert TAGS[row][place] == sample.label
        assert f"⟦{WORDS[row][place]}⟧" in profile.texts.get(
            f"{sample.split}/{sample.index}", f"⟦{WORDS[row][place]}⟧"
        )
        rows[sample.split].add(row)
    assert not rows["train"] & rows["test"]
    assert len(rows["train"]) <= 15


def test_the_control_task_gives_a_word_one_label_wherever_it_stands(folder, tmp_path):
    _, features = features_of(f"hf:{folder}", tagged_file())
    write_features(tmp_path / "tokens.npz", features)
    stored = read_features(tmp_path / "tokens.npz")
    assert len(set(stored.groups[0])) == 48
    run("--features tokens.npz --control")
    # There are seven words, so labels by word are learned, and labels by row would not be.
    assert layerscope.Profile.load("out").curve("linear_control_accuracy")["embeddings"] > 0.85


def test_recordings_of_any_rate_and_length_get_their_own_features(tmp_path):
    folder, rates = hub.audio_model(tmp_path / "model"), [16_000, 8_000] * 5
    (tmp_path / "data/clips").mkdir(parents=True)
    waves = [np.sin(np.arange(800 + 200 * row) * (row + 1) / 40) / 2 for row in range(10)]
    for row, (wave, rate) in enumerate(zip(waves, rates, strict=True)):
        stereo = np.stack([wave * 1.5, wave * 0.5], axis=1)[:: 16_000 // rate]
        soundfile.write(f"data/clips/{row}.wav", stereo, rate, "FLOAT")
    paths = [f"clips\\{row}.wav" for row in range(10)]
    pd.DataFrame({"file": paths, "label": [0, 1] * 5}).to_csv("data/clips.tsv", sep="\t")
    source, features = features_of(f"hf:{folder}", "data/clips.tsv")
    model, extractor = (
        transformers.AutoModel.from_pretrained(folder),
        transformers.Wav2Vec2FeatureExtractor(),
    )
    for row, found in zip(source.train.rows, features.train["encoder.layers.1"], strict=True):
        inputs = extractor(waves[row], sampling_rate=16_000, return_tensors="pt")
        alone = model(**inputs)[0][0].mean(0).detach()
        np.testing.assert_allclose(found, alone, atol=1e-5 if rates[row] == 16_000 else 0.05)


def test_images_by_path_or_in_a_data_set(tmp_path):
    folder = hub.image_model(tmp_path / "model")
    pictures = [
        Image.fromarray(RANDOM.integers(0, 256, (9 + n, 12, 3), np.uint8)) for n in range(10)
    ]
    for row, picture in enumerate(pictures):
        picture.save(f"{row}.png")
    table = pd.DataFrame({"Image": [f"{row}.png" for row in range(10)], "label": np.arange(10) / 3})
    table.to_csv("images.csv", index=False)
    model = transformers.AutoModel.from_pretrained(folder).requires_grad_(False)
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(pictures, return_tensors="pt")
    expected = model(**inputs)[0].mean(1)
    source, features = features_of(f"hf:{folder}", "images.csv")
    np.testing.assert_allclose(features.test["layernorm"], expected[source.test.rows], atol=1e-5)
    assert features.test_labels.ravel() == pytest.approx(source.test.rows / 3)
    for data in (datasets.Dataset.from_dict({"image": pictures}), (pictures, [0] * 10)):
        np.testing.assert_allclose(
            layerscope.extract(model, data)[0]["layernorm"], expected, atol=1e-5
        )


def test_a_model_with_code_of_its_own_is_refused(folder, tmp_path):
    own = shutil.copytree(folder, tmp_path / "own")
    (own / "code.py").write_text("open('ran', 'w')")
    config = {"model_type": "novel", "auto_map": {"AutoConfig": "code.Config"}}
    (own / "config.json").write_text(json.dumps(config))
    with pytest.raises(LayerscopeError, match="code of its own, which layerscope never runs"):
        load_model("hf:own")
    assert not (tmp_path / "ran").exists()


def test_a_model_without_a_tokenizer_is_refused_and_the_advice_works(tmp_path):
    model = transformers.AutoModel.from_pretrained(
        hub.saved(tmp_path, "bert", None, vocab_size=200)
    )
    for unread in (model, type(model)(transformers.BertConfig(**hub.SMALL))):
        with pytest.raises(LayerscopeError, match="tokenizer"):
            layerscope.extract(unread, TEXTS)
    features, _ = layerscope.extract(model, TEXTS[:1], preprocess=hub.letter_tokenizer())
    expected = states(model, TEXTS[0]).mean(0, True).detach()
    np.testing.assert_allclose(features["encoder.layer.1"], expected, atol=1e-5)


def test_a_checkpoint_with_a_head_loads_and_has_no_random_pooler(folder, tmp_path):
    masked = transformers.BertForMaskedLM(transformers.AutoConfig.from_pretrained(folder))
    masked.save_pretrained(tmp_path / "masked")
    network = load_model("hf:masked").network
    assert network.pooler is None
    torch.testing.assert_close(network.state_dict(), masked.bert.state_dict())
    tuned = transformers.BertForSequenceClassification(masked.config)
    torch.save(tuned.state_dict(), "tuned.pt")
    loaded = load_model(f"hf:{folder}", "tuned.pt").network
    torch.testing.assert_close(loaded.state_dict(), tuned.bert.state_dict())


def test_the_baseline_starts_as_its_library_starts_it(model):
    import timm
    import torchvision

    table = untrained_copy(torch.nn.Sequential(model), 0)[0].embeddings.word_embeddings.weight
    assert table.std() == pytest.approx(model.config.initializer_range, rel=0.1)
    assert not table.equal(model.embeddings.word_embeddings.weight)
    assert not untrained_copy(timm.create_model("test_resnet"), 0).layer1[0].bn2.weight.any()
    squeezed = untrained_copy(torchvision.models.squeezenet1_1(num_classes=3), 0)
    assert not squeezed.features[0].bias.any()


def test_a_weights_file_builds_the_network_that_the_download_does(tmp_path):
    import torchvision

    options = {"transform_input": True, "aux_logits": False, "init_weights": False}
    downloaded, images = torchvision.models.googlenet(**options).eval(), torch.randn(1, 3, 32, 32)
    torch.save(downloaded.state_dict(), "googlenet.pt")
    loaded = load_model("torchvision:googlenet", "googlenet.pt").network.eval()
    assert loaded.transform_input
    torch.testing.assert_close(loaded(images), downloaded(images))


def test_a_path_beside_a_tensor_is_no_table():
    rows, model = torch.randn(6, 3), torch.nn.Sequential(torch.nn.Linear(3, 2))
    samples = [{"signal": row, "path": "gone.wav", "text": "a", "label": 0} for row in rows]
    features, _ = layerscope.extract(model, samples, forward=lambda model, x: model(x["signal"]))
    np.testing.assert_allclose(features["0"], model(rows).detach(), atol=1e-6)


@pytest.mark.parametrize("transform", [None, lambda picture: picture.rotate(0)])
def test_an_image_folder_keeps_its_class_names_under_preprocess(tmp_path, transform):
    for row, name in enumerate(["ant", "ant", "bee", "bee"]):
        (tmp_path / name).mkdir(exist_ok=True)
        Image.new("RGB", (4, 4), (60 * row, 0, 0)).save(tmp_path / name / f"{row}.png")
    data = torch.utils.data.Subset(torchvision.datasets.ImageFolder(tmp_path, transform), [3, 0, 1])
    model, to_tensor = torch.nn.Sequential(torch.nn.ReLU()), torchvision.transforms.ToTensor()
    features, labels = layerscope.extract(model, data, preprocess=to_tensor)
    assert labels.tolist() == ["bee", "ant", "ant"]
    assert features["0"][:, 0] == pytest.approx([180 / 255, 0, 60 / 255])


def test_unlabelled_rows_of_a_data_set_leave_the_names_of_the_others(model):
    def split(labels):
        data = datasets.Dataset.from_dict({"text": TEXTS[: len(labels)], "label": labels})
        return data.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))

    train, options = split([0, 1] * 10), {"probes": "knn", "maps": False}
    profile = layerscope.probe(model, train, split([1, -1, 0]), **options)
    tested = profile.samples.query("split == 'test'").sort_values("index")
    assert tested[["index", "label"]].to_numpy().tolist() == [[0, "yes"], [2, "no"]]
    with pytest.raises(LayerscopeError, match="No test row has a label"):
        layerscope.probe(model, train, split([-1, -1]), **options)


def test_the_limit_of_a_model_whose_positions_start_late(tmp_path):
    sizes = {"vocab_size": 200, "max_position_embeddings": 12}
    hub.saved(tmp_path, "roberta", hub.letter_tokenizer(), **sizes)
    model = transformers.AutoModel.from_pretrained(tmp_path)
    assert "cut to 10 tokens" in "".join(layerscope.probe(model, TEXTS, probes="cka").notes)


def test_what_cannot_be_padded_is_refused_in_words(model):
    with pytest.raises(LayerscopeError, match="only the first axis, time"):
        layerscope.extract(model, ["a", "bb"], preprocess=lambda text: torch.ones(1, len(text)))


def test_a_lone_space_is_not_its_words_first_piece(model):
    pieces = tokenizers.Tokenizer(tokenizers.models.Unigram([("▁", -1), ("a", -1), ("▁b", -1)]))
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces)
    table = {"words": [["b", "a"]], "tags": [["X", "Y"]]}
    features, _ = layerscope.extract(model, table, pool="tokens", preprocess=tokenizer)
    expected = model(torch.tensor([[2, 0, 1]]))[0][0, [0, 2]]
    np.testing.assert_allclose(features["encoder.layer.1"], expected, atol=1e-5)
