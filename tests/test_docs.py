"""The Python examples in the manual run as written, page by page."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
from ruamel.yaml import YAML
from safetensors.torch import save_file

from layerscope.datasets.catalogue import PUBLISHED
from tests.projects import TO_PROBES, Project, write_folders

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(<!-- needs [^>]*-->\s*)?^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples(page):
    return [code for needs, code in EXAMPLE.findall(page.read_text()) if not needs]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, finished, tmp_path):
    shutil.copytree(finished.folder / "results", tmp_path / "results")
    # The manual names a trial of the `quick` preset, and the tests' project is smaller.
    code = "\n".join(examples(page)).replace("digits/K8-k4-seed0", "tiny/K4-k2-seed0")
    (tmp_path / "example.py").write_text(code)
    Project(tmp_path).run(sys.executable, "example.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


NETS = """
from torch import nn
def build():
    net = nn.Sequential()
    net.blocks = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Conv2d(2, 2, 3))
    return net
"""
SETTINGS = [
    (page.name, text)
    for page in PAGES
    # tests/pipeline/test_own_network.py follows that page.
    if page.name != "own-network.md"
    for text in re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
]


def shrunk(value, key=""):
    """The same settings with tiny budgets, on small images, and with no server or hub."""
    small = {"epochs": 2, "steps": 4, "trials": 3, "depth": 7, "scheduler": None, "size": 12}
    if key in small and not isinstance(value, list | dict):
        return small[key]
    if isinstance(value, dict):
        return {name: shrunk(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [shrunk(item, key) for item in value]
    return value // 8 if key == "width" else value


@pytest.mark.parametrize(("page", "text"), SETTINGS, ids=[name for name, _ in SETTINGS])
def test_settings_run_to_a_report(page, text, project):
    folder, example = project.folder, shrunk(YAML(typ="safe").load(text))
    write_folders(folder / "data/leaves")
    (folder / "nets.py").write_text(NETS)
    save_file(
        runpy.run_path(folder / "nets.py")["build"]().state_dict(), folder / "best.safetensors"
    )
    (folder / "cifar").mkdir()
    for name in PUBLISHED["cifar10"].layouts["binary"]:
        records = np.random.default_rng(0).integers(0, 256, (10, 3073), np.uint8)
        records[:, 0] = np.arange(10)
        records.tofile(folder / "cifar" / name)
    if resnet := example.get("models", {}).get("resnet"):
        resnet["weights"] = "resnet.safetensors"
        save_file(timm.create_model("resnet18").state_dict(), folder / resnet["weights"])
    data = {"stripes": {"path": "stripes.npz"}, "leaves": {"path": "data/leaves"}}
    example["data"] = data | example.get("data", {}) | {"cifar10": {"path": "cifar", "size": 12}}
    example.setdefault("probes", {"oyallon": ["knn"], "models": ["knn"], "maps": False})
    if "models" in example or "sweeps" in example:
        example.setdefault("studies", ["oyallon"] if "sweeps" in example else [])
    for section, content in example.items():
        project.edit(section, content)
    if not example.keys() & {"models", "sweeps"}:
        project.inline(*TO_PROBES)
        return
    project.inline()
    runs = pd.read_csv(folder / "reports/runs.csv")
    named = {*example.get("sweeps", ()), *(["models"] if "models" in example else ())}
    assert named <= {name.partition("/")[0] for name in runs["run"]}
    assert set(runs.query("reason.isna()")["status"]) == {"complete"}
    assert not runs["reason"].astype(str).str.contains("raised|failed|lost").any()
