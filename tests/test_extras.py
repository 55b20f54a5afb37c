"""What a bare install requires, and what it says when an extra is missing."""

import ast
import importlib
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

import layerscope
from layerscope.errors import EXTRA_OF_MODULE, LayerscopeError, needing_extras

SETTINGS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
EXTRAS = SETTINGS["project"]["optional-dependencies"]
PACKAGE_OF_MODULE = {
    "PIL": "pillow",
    "cupy": "cupy-cuda13x",
    "dask": "distributed",
    "faiss": "faiss-cpu",
    "openTSNE": "opentsne",
    "ruamel": "ruamel-yaml",
    "sklearn": "scikit-learn",
    "sklearnex": "scikit-learn-intelex",
    "vl_convert": "vl-convert-python",
}
# Recent releases of typer require pydantic themselves.
WITHOUT_EXTRAS = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({sorted(EXTRA_OF_MODULE.keys() - {"pydantic"})}))
runpy.run_module("layerscope", run_name="__main__")
"""


def packages(requirements):
    """Their names, with those of the extras of layerscope that they name."""
    names = set()
    for requirement in requirements:
        if own := re.fullmatch(r"layerscope\[(.*)\]", requirement):
            names |= packages(item for extra in own[1].split(",") for item in EXTRAS[extra])
        else:
            names.add(re.match(r"[\w-]+", requirement)[0])
    return names


def package_of(module):
    return PACKAGE_OF_MODULE.get(module, module.replace("_", "-"))


def imported_modules():
    for path in Path(layerscope.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_import_is_required_or_has_an_extra():
    modules = set(imported_modules()) - {"layerscope", *sys.stdlib_module_names, *EXTRA_OF_MODULE}
    # CuPy has a message of its own, and the benchmark skips the peers that are missing.
    optional = [*EXTRAS["cuda"], *SETTINGS["dependency-groups"]["peers"]]
    declared = packages([*SETTINGS["project"]["dependencies"], *optional])
    assert set(map(package_of, modules)) - declared == set()


def test_the_extra_that_is_advised_brings_the_module():
    for module, extra in EXTRA_OF_MODULE.items():
        assert package_of(module) in packages(EXTRAS[extra]), module


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        ("init project", "pipeline"),
        ("ui", "pipeline"),
        ("report --out out", "mlflow"),
        ("probe --out out --model nets:build --data mnist5k", "pipeline"),
        ("probe --out out --model torchvision:resnet18 --data images", "torchvision"),
        ("probe --out out --model timm:resnet18 --data images", "timm"),
    ],
)
def test_a_command_names_the_extra_that_it_lacks(tmp_path, arguments, extra):
    from PIL import Image

    for number in range(10):
        (folder := tmp_path / "images" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), number).save(folder / f"{number}.png")
    command = [sys.executable, "-c", WITHOUT_EXTRAS, *arguments.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert re.fullmatch(rf'error: .* "layerscope\[{extra}\]"', done.stderr.splitlines()[-1])


def test_the_name_is_never_advised_where_pip_would_look_it_up(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    monkeypatch.setattr(metadata, "distributions", lambda **_: [])
    with pytest.raises(LayerscopeError, match=r'In a checkout.* install .*"\.\[mlflow\]"$'):
        needing_extras()(importlib.import_module)("mlflow")


@pytest.mark.parametrize("module", ["no_such_module", "filelock.no_such_part"])
def test_other_missing_modules_are_not_blamed_on_an_extra(module):
    with pytest.raises(ModuleNotFoundError, match=module), needing_extras():
        importlib.import_module(module)


def test_results_record_the_version_that_is_installed():
    assert layerscope.__version__ == SETTINGS["project"]["version"]
