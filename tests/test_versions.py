"""Stored results are keyed by versions, so what a version computes must never change.

If a test here fails and the change is meant, raise the version that it names. Then
`python -m tests.test_versions` adds the new numbers to golden.json, and replaces no others.
"""

import json
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pytest
import torch

import layerscope
from layerscope.datasets.image_set import ImageSet
from layerscope.datasets.sources import Source
from layerscope.pipeline.models import CAPTURE_VERSION
from layerscope.probes.choosing import BUILT_IN
from layerscope.studies import STUDIES
from layerscope.studies.oyallon.study import FAST_SOFTENING
from layerscope.training.outcome import Workplace
from tests.projects import stripes

GOLDEN = Path(__file__).with_name("golden.json")
IMAGES = ImageSet("stripes", list("abc"), *stripes(96), *stripes(12, 1), flips=True)
LATER_METRICS = ["intra_class_distance_ratio", "intra_class_distance_shuffled"]
INPUTS = torch.tensor(IMAGES.test_images) / 255


def trained(study, settings):
    # Only some processors have bfloat16.
    with TemporaryDirectory() as work, patch("torch.cpu._is_avx512_bf16_supported", lambda: False):
        data = Source.of(IMAGES) if study is STUDIES["custom"] else IMAGES
        outcome = study.train(settings.on(IMAGES), data, Workplace(torch.device("cpu"), Path(work)))
    with torch.no_grad():
        return [
            *outcome.curves.get("train_loss", ()),
            *outcome.network.eval()(INPUTS[:2]).flatten(),
        ]


def probed(name):
    pixels, labels = stripes(150)
    rows = pixels.reshape(150, -1).astype(float)
    layers = {"corner": rows[:, :4], "strip": rows[:, 10:30]}
    train, test = ({k: v[part] for k, v in layers.items()} for part in (np.s_[:99], np.s_[99:]))
    profile = layerscope.probe_arrays(train, labels[:99], test, labels[99:], probes=[name])
    # A version may gain metrics, so long as those that it had keep their values.
    later = [metric.name for metric in profile.metrics if metric.derive] + LATER_METRICS
    table = profile.table[~profile.table["metric"].isin(later)]
    # Errors on many components of so few rows have no unique minimum.
    table = table[~table["metric"].str.startswith("kpca") | (table["x"] <= 2)]
    return list(table.groupby(["metric", "layer"])["value"].mean())


def captured():
    model = torch.nn.Sequential(torch.nn.AvgPool2d(3), torch.nn.Tanh())
    data = INPUTS, IMAGES.test_labels
    pooled = (
        layerscope.extract(model, data, layers="1", pool=pool)[0]["1"]
        for pool in ("mean", "flatten")
    )
    return [value for rows in pooled for value in rows[0]]


PLAIN = {
    "steps": 3,
    "batch_size": 32,
    "learning_rate": 0.01,
    "validation": 0,
    "width": 4,
    "degree": 0.75,
    "depth": 7,
}
SIGNED_SQRT = {"nonlinearity": "signed_sqrt"}
MONTAVON = {"epochs": 2, "batch_size": 32, "learning_rates": 0.03, "pretraining_epochs": 1}
CUSTOM = {"model": "tests.networks:linear", "epochs": 2, "batch_size": 16, "augment": True}
# By study, and by what tells apart two cases of the same versions.
TRAININGS = [
    ("oyallon", ", relu", PLAIN),
    ("oyallon", ", relu", PLAIN | {"recipe": "paper"}),
    # Its slope at zero magnifies rounding, so one step is all that can be compared.
    (
        "oyallon",
        ", signed_sqrt",
        PLAIN | SIGNED_SQRT | {"recipe": "paper", "steps": 1, "learning_rate": 1e-4},
    ),
    ("oyallon", f", signed_sqrt softened by {FAST_SOFTENING}", PLAIN | SIGNED_SQRT | {"steps": 1}),
    ("montavon", "", MONTAVON),
    ("montavon", "", MONTAVON | {"network": "pmlp"}),
    ("montavon", "", MONTAVON | {"network": "cnn", "training": "alternate"}),
    ("custom", "", CUSTOM),
    ("custom", "", CUSTOM | {"train": "tests.networks:sgd"}),
]


def cases():
    for name, more, keys in TRAININGS:
        study = STUDIES[name]
        settings = study.settings(**keys)
        yield f"{study.versions_of(settings)}{more}", partial(trained, study, settings)
    for name, kind in BUILT_IN.items():
        yield f"probe {name}: {kind.version}", partial(probed, name)
    yield f"capture: {CAPTURE_VERSION}", captured


CASES = dict(cases())


@pytest.mark.parametrize("version", CASES)
def test_a_version_computes_what_it_always_did(version):
    expected = json.loads(GOLDEN.read_bytes())[version]
    np.testing.assert_allclose(CASES[version](), expected, rtol=1e-3, atol=1e-4)


def test_every_network_and_recipe_has_a_case():
    parts = [part for study in STUDIES.values() for part in study.versions]
    assert {name for name, _, _ in TRAININGS} == set(STUDIES)
    assert [name for name in parts if name not in " ".join(CASES)] == []


if __name__ == "__main__":
    known = json.loads(GOLDEN.read_bytes())
    numbers = {
        name: known.get(name) or [float(f"{v:.6g}") for v in CASES[name]()] for name in CASES
    }
    lines = (f" {json.dumps(name)}: {json.dumps(values)}" for name, values in numbers.items())
    GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
