"""Damage is never taken for a result, and nothing of the user's is lost."""

import os
import shutil

import pytest

import layerscope
from layerscope import LayerscopeError
from tests.projects import TRAINED, write_folders

RESULTS = ("sweep", "train", "features", "probes")


def damage(path):
    """Neither its size nor its time shows it."""
    content, before = bytearray(path.read_bytes()), path.stat()
    content[-40:] = bytes(40)
    path.chmod(0o644)
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_damaged_results_are_healed_from_the_store_or_dvcs_cache(project, finished):
    shutil.rmtree(project.folder / ".layerscope/store/train")
    for pattern in ("weights.safetensors", "features.npz", "metrics.csv"):
        for path in project.folder.glob(f"results/*/*/{pattern}"):
            damage(path)
    with pytest.raises(LayerscopeError, match="is damaged"):
        layerscope.load_network(TRAINED[0], project.folder)
    output = project.repro()
    assert ("Training" in output, "Probing" in output) == (False, False)
    assert project.results(*RESULTS) == finished.results(*RESULTS)


def test_a_result_with_no_good_copy_is_made_again_before_anything_uses_it(project, finished):
    for name in (".layerscope/store", ".dvc/cache", "results/probes"):
        shutil.rmtree(project.folder / name)
    for path in [
        *project.folder.glob("results/features/*/*.npz"),
        *project.folder.glob("data/*/*.safetensors"),
    ]:
        damage(path)
    with pytest.raises(LayerscopeError, match="is damaged"):
        project.inline("probes")
    project.inline("check", "data", "features", "probes")
    assert project.results(*RESULTS) == finished.results(*RESULTS)


@pytest.mark.parametrize("place", ["data/prepared/mine", "results/features/a/b", "reports/plots/a"])
def test_data_in_a_folder_of_the_pipelines_are_refused(project, place):
    write_folders(project.folder / place, 6)
    (project.folder / "link").symlink_to(place)
    for path in (place, "link", place.partition("/")[0]):
        project.edit("data.stripes.path", path)
        with pytest.raises(LayerscopeError, match=f"data.stripes.path: {path} (lies in|holds)"):
            project.inline("check")


def test_the_pipeline_deletes_only_its_own_files(project):
    folders = ["data/prepared", "reports", *(f"results/{stage}" for stage in RESULTS)]
    own = [project.folder / folder / "mine.txt" for folder in folders]
    for path in own:
        path.write_text("mine")
    project.edit("studies", [])
    project.inline()
    assert [path.read_text() for path in own] == ["mine"] * len(own)
    assert not list(project.folder.glob("data/prepared/*.safetensors"))

    # DVC would empty this folder.
    (figure := project.folder / "reports/figures/mine.png").write_text("mine")
    assert "mine.png was not written by layerscope" in project.repro(succeeds=False)
    assert figure.exists()
