"""What makes a stage stale, against the import graph as grimp finds it."""

import grimp
import pytest

from layerscope.project import fingerprints
from layerscope.project.fingerprints import PACKAGE, source_files
from layerscope.project.stamps import STAGES, stage_code

GRAPH = grimp.build_graph("layerscope", cache_dir=None)
# The package's root exports everything lazily, and computes nothing.
for exported in GRAPH.find_modules_directly_imported_by("layerscope"):
    GRAPH.remove_import(importer="layerscope", imported=exported)
# Trying the user's models before training decides no result of it.
GRAPH.remove_import(importer="layerscope.pipeline.runner", imported="layerscope.pipeline.models")
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def files(*names):
    return {path for name in names for path in source_files(name)}


def imported_by(paths):
    modules = [module for module, path in FILES.items() if path in paths]
    upstream = {found for module in modules for found in GRAPH.find_upstream_modules(module)}
    return {FILES[module] for module in upstream - {"layerscope"}}


@pytest.mark.parametrize("stage", STAGES)
def test_a_change_to_any_code_that_a_stage_imports_makes_it_stale(stage):
    imported = imported_by(files(f"stages/{stage}"))
    assert len(imported) > 5
    assert imported - set(stage_code(stage)) == set()


def test_probes_and_templates_count_for_their_own_stage_and_never_for_training():
    templates = {path for path in (PACKAGE / "reports").rglob("*.*") if ".py" not in path.name}
    assert templates <= set(stage_code("report"))
    assert files("probes") <= set(stage_code("probes"))
    for stage in ("data", "sweep", "train"):
        assert not files("probes/measures/knn", "reports") & set(stage_code(stage))


@pytest.mark.parametrize(
    ("code", "covered_otherwise"),
    [
        # These hold the data and the features, which have fingerprints of their own.
        (fingerprints.TRAINING_CODE, "datasets/image_set"),
        (fingerprints.PROBE_CODE, "feature_files"),
    ],
)
def test_a_fingerprint_covers_the_code_that_computes_its_result(code, covered_otherwise):
    computing = files(*(name for name in code if not name.startswith("pipeline")))
    plumbing = files("console", "errors", "files", covered_otherwise)
    assert imported_by(computing) - files(*code) - plumbing == set()
