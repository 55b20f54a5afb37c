"""What params.yaml may hold."""

import itertools
import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from layerscope.datasets.catalogue import BUILT_IN
from layerscope.errors import did_you_mean
from layerscope.probes.names import check_probe_names

MAX_TRIALS = 10_000


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _known_probes(names: list[str]) -> list[str]:
    if names:
        check_probe_names(names)
    return names


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _whole_groups(depth: int) -> int:
    if depth % 6 != 1:
        raise ValueError("must be 1 + 6m, such as 7, 13 or 19")
    return depth


def _as_typed(value: Any) -> Any:
    """The layer `0.10` is not the layer `0.1`, though YAML reads both as one number."""
    return getattr(value, "typed", value)


def _names_of_one_kind(named: Any) -> Any:
    numbers = (
        [name for name in named if not isinstance(name, str)] if isinstance(named, dict) else []
    )
    # DVC sorts the names, and fails on a mixture.
    if 0 < len(numbers) < len(named or ()):
        raise ValueError(f"put the name {_as_typed(numbers[0])} in quotes, so that it is text")
    return named


Text = Annotated[str, BeforeValidator(_as_typed)]
Named = BeforeValidator(_names_of_one_kind)
Listed = BeforeValidator(_as_list)
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_boolean)]
Rate = Annotated[Number, Field(gt=0)]
Count = Annotated[int, Field(ge=1, le=10**8), BeforeValidator(_not_boolean)]
Seed = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_not_boolean)]
Probes = Annotated[list[str], Listed, AfterValidator(_known_probes)]
DataName = Annotated[str, Field(pattern=r"^\w[\w.-]*$"), BeforeValidator(_as_typed)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        """A key with nothing after it takes its default."""
        if not isinstance(given, dict):
            return {} if given is None else given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {did_you_mean(str(key), cls.model_fields)}")
        return {key: value for key, value in given.items() if value is not None}


class Cell(Section):
    """One trial of the plain network."""

    data: Text = "mnist5k"
    recipe: Literal["fast", "paper"] = "fast"
    epochs: Count | None = None
    steps: Count | None = None
    batch_size: Count = 128
    learning_rate: Rate | None = None
    validation: Annotated[Number, Field(ge=0, le=0.5)] = 0.1
    width: Annotated[Count, Field(le=4096)] = 32
    degree: Annotated[Number, Field(ge=0, le=1)] = 1.0
    nonlinearity: Literal["relu", "signed_sqrt"] = "relu"
    depth: Annotated[Count, Field(ge=7, le=601), AfterValidator(_whole_groups)] = 13
    seed: Seed = 0

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.epochs and self.steps:
            raise ValueError("give `epochs` or `steps`, not both")
        return self


class Range(Section):
    low: Number
    high: Number
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("needs low ≤ high, and low > 0 with `log`")
        return self


def _range_or_choices(value: Any) -> Any:
    return Range.model_validate(value) if isinstance(value, dict) else _as_list(value)


class Tpe(Section):
    trials: Annotated[Count, Field(le=MAX_TRIALS)]
    space: Annotated[
        dict[str, Annotated[Range | list[Any], BeforeValidator(_range_or_choices)]],
        Field(min_length=1),
    ]
    pruning: bool = True
    parallel: Count = 1  # trials proposed together; the result never depends on the workers


class Sweep(Cell):
    """The keys of a cell are the defaults for each of the sweep's cells."""

    grid: dict[str, Annotated[list[Any], Listed]] = {}
    seeds: Annotated[list[Seed], Listed] = []
    cells: list[dict[str, Any]] = []
    tpe: Tpe | None = None

    def cell(self, changes: dict[str, Any]) -> Cell:
        defaults = self.model_dump(include=set(Cell.model_fields))
        if changes.keys() & {"epochs", "steps"}:
            defaults |= {"epochs": None, "steps": None}
        return Cell.model_validate(defaults | changes)

    def grid_cells(self) -> list[Cell]:
        axes = self.grid | ({"seed": self.seeds} if self.seeds else {})
        crossed = math.prod(map(len, axes.values())) if self.grid or not self.cells else 0
        # Beside a grid, single cells are not repeated.
        seeds = [{"seed": seed} for seed in (self.seeds[:1] if self.grid else self.seeds)] or [{}]
        if (count := crossed + len(self.cells) * len(seeds)) > MAX_TRIALS:
            raise ValueError(f"it has {count:,} cells, and the limit is {MAX_TRIALS:,}")
        product = itertools.product(*axes.values()) if crossed else []
        grid = [dict(zip(axes, values, strict=True)) for values in product]
        single = [seed | changes for changes in self.cells for seed in seeds]
        return [self.cell(changes) for changes in grid + single]

    def corner_cells(self) -> list[Cell]:
        """Every cell of a grid; for TPE, a cell for each choice and each end of a range."""
        if not self.tpe:
            return self.grid_cells()
        return [
            self.cell({name: value})
            for name, axis in self.tpe.space.items()
            for value in ((axis.low, axis.high) if isinstance(axis, Range) else axis)
        ]

    @model_validator(mode="after")
    def _valid_cells(self) -> Self:
        axes = self.tpe.space if self.tpe else self.grid
        if empty := [name for name, axis in axes.items() if axis == []]:
            raise ValueError(f"`{empty[0]}` has no values")
        if self.seeds and "seed" in self.grid:
            raise ValueError("give `seeds` or a grid over `seed`, not both")
        cells = self.corner_cells()
        if self.tpe:
            if self.grid or self.cells or self.seeds:
                raise ValueError("`tpe` cannot be combined with `grid`, `cells` or `seeds`")
            if not all(cell.validation for cell in cells):
                raise ValueError("`tpe` selects on validation rows, so `validation` cannot be 0")
            if isinstance(axes.get("depth"), Range):
                raise ValueError("`depth` takes a list of choices, not a range")
        return self


class Montavon(Section):
    data: Text = "mnist5k"
    networks: Annotated[list[Literal["mlp", "pmlp", "cnn"]], Listed] = ["mlp", "pmlp", "cnn"]
    trainings: Annotated[list[Literal["none", "alternate", "target"]], Listed] = [
        "none",
        "alternate",
        "target",
    ]
    epochs: Count = 10
    batch_size: Count = 64
    learning_rates: Annotated[list[Rate], Listed, Field(min_length=1)] = [0.03, 0.1]
    pretraining_epochs: Count = 5
    seed: Seed = 0


class Source(Section):
    path: Text | None = None
    size: Annotated[Count, Field(le=4096)] | None = None


class Model(Section):
    model: str
    data: Text
    weights: Text | None = None
    layers: Annotated[list[Text], Listed] | None = None
    pool: Literal["mean", "flatten", "cls"] = "mean"


class Probing(Section):
    oyallon: Probes = ["knn", "svm", "contraction", "boundary"]
    montavon: Probes = ["kpca"]
    models: Probes | None = None
    svm_c: Rate | Literal["auto"] = 1.0
    max_rows: Annotated[Count, Field(ge=2)] | None = None
    seed: Seed = 0
    upload_images: bool = False


class Execution(Section):
    workers: Annotated[Count, Field(le=1024)] = 1
    threads: Annotated[Count, Field(le=1024)] | None = None
    scheduler: str | None = None


class Params(Section):
    studies: Annotated[list[Literal["oyallon", "montavon"]], Listed] = []
    sweeps: Annotated[dict[Text, Sweep], Named] = {}
    montavon: Montavon = Montavon()
    probes: Probing = Probing()
    data: dict[DataName, Source] = {}
    models: Annotated[dict[Text, Model], Named] = {}
    device: Literal["auto", "cpu", "cuda"] = "auto"
    sweep: Execution = Execution()

    @property
    def active_sweeps(self) -> dict[str, Sweep]:
        return self.sweeps if "oyallon" in self.studies else {}

    def used_data(self) -> dict[str, Source]:
        sweeps = self.active_sweeps.values()
        names = {cell.data for sweep in sweeps for cell in (sweep, *sweep.corner_cells())}
        names |= {model.data for model in self.models.values()}
        names |= {self.montavon.data} if "montavon" in self.studies else set()
        return {name: self.data.get(name, Source()) for name in sorted(names)}

    @model_validator(mode="after")
    def _known_data(self) -> Self:
        for name, source in self.used_data().items():
            if name not in BUILT_IN and not source.path:
                hint = did_you_mean(name, {*BUILT_IN, *self.data} - {name})
                raise ValueError(f"data set {name!r} has no `path` under `data`. {hint}")
        for name, source in self.data.items():
            meant = next((known for known in BUILT_IN if _letters(known) == _letters(name)), name)
            if (
                meant not in self.data
                and meant in self.used_data()
                and name not in self.used_data()
            ):
                raise ValueError(f"data set {name!r} is not used. Did you mean {meant!r}?")
            if name == "mnist5k" and source.path:
                raise ValueError("mnist5k comes with the install, so it takes no `path`")
        return self
