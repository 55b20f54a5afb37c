import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from layerscope import LayerscopeError
from layerscope.pipeline.params import load_params
from layerscope.pipeline.presets import (
    PRESETS,
    TEMPLATE,
    TEMPLATE_FILES,
    create_project,
    preset_text,
    switch_preset,
)
from tests.projects import Project

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def params(tmp_path):
    create_project(tmp_path, "quick")
    return tmp_path / "params.yaml"


def test_each_preset_is_valid_and_an_unedited_file_needs_no_backup(params):
    for name in PRESETS:
        assert switch_preset(name, params) is None
        assert params.read_text() == preset_text(name)
        assert load_params(params).studies == ["oyallon", "montavon"]


def test_the_paper_preset_has_the_papers_budget_and_grids(params):
    switch_preset("paper", params)
    cells = [cell for sweep in load_params(params).sweeps.values() for cell in sweep.grid_cells()]
    used = {cell.on(SimpleNamespace(train_rows=50_000)) for cell in cells}
    assert {(s.recipe, s.steps, s.batch_size, s.learning_rate, s.validation) for s in used} == {
        ("paper", 120_000, 128, 0.25, 0)
    }
    assert {c.width for c in cells if c.data == "cifar100"} == {16, 32, 64, 128, 256, 512}
    assert len({cell.degree for cell in cells if cell.width == 128}) == 12


def test_switching_keeps_the_users_settings_and_saves_every_other_edit(params):
    edited = params.read_text().replace("data: {}", "data: {cifar10: {path: my/cifar}}")
    edited = edited.replace("workers: 1", "workers: 3").replace("epochs: 7", "epochs: 5")
    assert "epochs: 5\n    batch" in edited
    params.write_text(edited)
    first = switch_preset("cpu", params)
    switched = load_params(params)
    assert (switched.data["cifar10"].path, switched.sweep.workers) == ("my/cifar", 3)
    assert switched.montavon.data == "mnist"
    assert switch_preset("gpu", params) is None

    params.write_text(commented := "# a note\n" + params.read_text())
    second = switch_preset("quick", params)
    assert (first.read_text(), second.read_text()) == (edited, commented)


def test_a_wrong_name_or_an_existing_project_changes_nothing(params):
    params.write_text("mine: 1\n")
    with pytest.raises(LayerscopeError, match="Did you mean 'paper'"):
        switch_preset("papers", params)
    with pytest.raises(LayerscopeError, match="exists already"):
        create_project(params.parent, "quick")
    assert params.read_text() == "mine: 1\n"


@pytest.mark.parametrize("name", ["data/prepared/a.tsv", "results/train/a.pt", "reports/a.png"])
def test_init_refuses_a_folder_whose_files_the_pipeline_would_delete(name, tmp_path):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).touch()
    with pytest.raises(LayerscopeError, match="would replace"):
        create_project(tmp_path, "quick")
    assert not (tmp_path / "dvc.yaml").exists()


def test_a_wheel_holds_what_a_new_project_needs(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    outside = Project(tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert "site/layerscope" in outside.run(
        sys.executable, "-c", "import layerscope as l; print(l)"
    )
    outside.run(sys.executable, "-m", "layerscope", "init", "new")
    assert (tmp_path / "new/dvc.yaml").read_text() == (CHECKOUT / "dvc.yaml").read_text()

    new = Project(tmp_path / "new", **outside.variables)
    assert "48 cells on cifar10" in new.run(sys.executable, "-m", "layerscope", "preset", "paper")
    new.run(sys.executable, "-m", "layerscope", "preset", "quick")
    assert "4,000 training" in new.repro("data")


def test_the_template_is_the_checkouts_own_pipeline_and_needs_no_links():
    assert not [path for path in TEMPLATE.rglob("*") if path.is_symlink()]
    # The checkout's .dvc/config may name someone's remote.
    for source, name in TEMPLATE_FILES.items() - {("dvc-config", ".dvc/config")}:
        assert (CHECKOUT / name).read_text().startswith((TEMPLATE / source).read_text())


def test_a_project_inside_a_git_repository_belongs_to_it(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    inner = Project.create(tmp_path / "inner")
    assert not (inner.folder / ".git").exists()
    assert "240 training" in inner.repro("data")
