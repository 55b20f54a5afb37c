import socket
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layerscope import LayerscopeError
from layerscope.pipeline.params import load_params
from layerscope.studies.oyallon.study import PlainSettings
from tests.projects import TINY, Project
from tests.servers import HOST, free_port

GRID = "grid: {degree: [0.5, 0.6, 1]}\n    cells: [{recipe: paper, learning_rate: 1e30}]"


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "params.yaml").write_bytes(text.encode(encoding))
    return load_params(tmp_path / "params.yaml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("width: 4", "widht: 4", r"sweeps.tiny: unknown key 'widht'. Did you mean 'width'"),
        ("{degree: [", "{degre: [", "unknown key 'degre'. Did you mean 'degree'"),
        ("sweeps:", "swepes:", "Did you mean 'sweep"),
        ("0.6, 1]", "1.5]", r"sweeps.tiny.degree: should be less than or equal to 1, but is 1.5"),
        ("0.6, 1]", ".nan]", "degree: should be"),
        ("width: 4", "width: 0", r"sweeps.tiny.width: should be greater than or equal to 1"),
        ("width: 4", "width: 4.5", "width: should be a valid integer"),
        ("width: 4", "width: true", "width: must be a number"),
        ("width: 4", "width: [4, 8]", "width: should be a valid integer"),
        ("depth: 7", "depth: 12", r"depth: must be 1 \+ 6m"),
        ("epochs: 3", "epochs: 3\n    steps: 5", "`epochs` or `steps`, not both"),
        ("epochs: 3", "epochs: 3\n    epochs: 4", 'line 7: found duplicate key "epochs"'),
        ("    epochs: 3", "\tepochs: 3", "line 6"),
        ("data: stripes\n", "data:\xa0stripes\n", "no-break spaces"),
        ("[0.5, 0.6, 1]", "[]", "`degree` has no values"),
        (
            "{degree: [0.5, 0.6, 1]}",
            f"{{seed: {[*range(200)]}, width: {[*range(1, 99)]}}}",
            "10,000",
        ),
        (GRID, f"seeds: {[*range(200)]}\n    cells: {[{}] * 51}", "10,200 cells"),
        ("sweeps:", "sweeps:\n  2024: {}", "sweeps: put the name 2024 in quotes"),
        (GRID, "validation: 0\n    tpe: {trials: 2, space: {width: [2]}}", "cannot be 0"),
        (GRID, "tpe: {trials: 2, space: {degree: {low: 0, high: 2}}}", "less than or equal to 1"),
        (GRID, "tpe: {trials: 2, space: {degree: {low: 0, hihg: 1}}}", "Did you mean 'high'"),
        ("    data: stripes", "    data: cifar-10", "Did you mean 'cifar10'"),
        ("{path: stripes.npz}", "{path: a}\n  mnist5k: {path: b}", "takes no `path`"),
        ("probes: {}", "probes: {oyallon: [knn, smv]}", "Unknown probe 'smv'"),
        ("probes: {}", "probes: {svm_c: -1}", "probes.svm_c: should be greater than 0"),
        ("models: {}", "", "`models:` is missing"),
        ("device: cpu", "device: gpu", "device: Unknown device 'gpu'"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(tmp_path, old, new, message):
    assert old in TINY
    with pytest.raises(LayerscopeError, match=message) as caught:
        load(tmp_path, TINY.replace(old, new))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "encoding"),
    [
        ("\n", "\r\n", "utf-8-sig"),
        ("3e-2", "0.03", "utf-16"),
        ("[3e-2]", "3E-2", "utf-8"),
        ("epochs: 3", "epochs: '3'  # été", "utf-8"),
        ("models: {}", "models:", "utf-8"),
        ("probes: {}", "probes:", "utf-8"),
    ],
)
def test_other_ways_to_write_it_mean_the_same(tmp_path, old, new, encoding):
    clean = load(tmp_path, TINY)
    assert clean.montavon.learning_rates == [0.03]
    other = load(tmp_path, TINY.replace(old, new), encoding)
    assert other.sweeps["tiny"].grid_cells() == clean.sweeps["tiny"].grid_cells()
    assert other.model_dump(exclude={"sweeps"}) == clean.model_dump(exclude={"sweeps"})


def test_seeds_repeat_the_grid_and_single_cells_run_once(tmp_path):
    sweep = load(tmp_path, TINY.replace("depth: 7", "seeds: [3, 4]")).sweeps["tiny"]
    cells = [(cell.recipe, cell.degree, cell.seed) for cell in sweep.grid_cells()]
    assert cells == [*(("fast", d, s) for d in (0.5, 0.6, 1) for s in (3, 4)), ("paper", 1, 3)]


@settings(max_examples=300, derandomize=True)
@given(st.integers(1, 4096), st.integers(0, 1000))
def test_k_is_the_floor_of_the_exact_product(width, thousandths):
    def rectified_channels(width, degree):
        return PlainSettings(width=width, degree=degree).k

    assert rectified_channels(width, thousandths / 1000) == int(width * Fraction(thousandths, 1000))
    assert rectified_channels(100, 0.29) == 29
    assert rectified_channels(width, (k := thousandths % width) / width) == k


@pytest.mark.parametrize("fault", ["key", "missing", "truncated", "refused", "silent", "cuda"])
def test_the_pipeline_stops_with_one_line_before_any_training(tmp_path, fault):
    project = Project.create(tmp_path)
    data, stages = tmp_path / "stripes.npz", ["check"]
    with socket.create_server((HOST, 0)) as never_answers:
        ports = {"refused": free_port(), "silent": never_answers.getsockname()[1]}
        if fault in ports:
            project.variables["MLFLOW_TRACKING_URI"] = f"http://me:secret@{HOST}:{ports[fault]}"
        elif fault == "key":
            project.edit("montavon.epoch", 1)
        elif fault == "missing":
            data.unlink()
        elif fault == "cuda":
            project.edit("device", "cuda")
            project.variables["CUDA_VISIBLE_DEVICES"] = ""
        else:
            data.write_bytes(data.read_bytes()[:1000])
            project.stage("check")
            stages = ["data"]
        (line,) = project.stage(*stages, succeeds=False).splitlines()
    cause = {"key": "'epochs'", "missing": data.name, "truncated": data.name, "cuda": "cuda"}
    assert line.startswith("error: ")
    assert cause.get(fault, f"Cannot reach http://{HOST}") in line
    assert "secret" not in line


def test_a_path_under_a_mistyped_name_does_not_start_a_download(tmp_path):
    text = TINY.replace("data: stripes", "data: cifar10").replace("stripes: {", "CIFAR-10: {")
    with pytest.raises(LayerscopeError, match=r"'CIFAR-10' is not used\. Did you mean 'cifar10'"):
        load(tmp_path, text)


def test_seeds_repeat_single_cells_where_there_is_no_grid(tmp_path):
    params = load(tmp_path, TINY.replace(GRID, "seeds: [3, 4]\n    cells: [{width: 2}]"))
    cells = params.sweeps["tiny"].grid_cells()
    assert [(cell.width, cell.seed) for cell in cells] == [(2, 3), (2, 4)]


def test_names_are_read_as_typed_and_numbers_as_numbers(tmp_path):
    model = "models: {1.10: {model: 'a:b', data: stripes, layers: [0.10, 0.1, 1_0, 2]}}"
    params = load(tmp_path, TINY.replace("models: {}", model).replace("0.6, 1]", "0.60]"))
    assert params.models["1.10"].layers == ["0.10", "0.1", "1_0", "2"]
    assert params.sweeps["tiny"].grid_cells()[1].degree == 0.6
