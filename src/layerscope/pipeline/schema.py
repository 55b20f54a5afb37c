"""What params.yaml may hold."""

import itertools
import math
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    create_model,
    model_validator,
)

from layerscope.datasets.catalogue import BUILT_IN
from layerscope.errors import did_you_mean
from layerscope.numerics.backend import card_named
from layerscope.options import CAPTURE, PROBING, Options, options_of
from layerscope.pipeline.data_entry import DataEntry
from layerscope.probes.choosing import probe_list
from layerscope.runs import OWN_MODEL, Trial
from layerscope.studies import STUDIES
from layerscope.studies.custom.study import CUSTOM
from layerscope.studies.montavon.study import MontavonGrid
from layerscope.studies.settings import (
    Count,
    Keys,
    Listed,
    Number,
    Rate,
    Seed,
    Settings,
    Text,
    as_list,
    as_typed,
)

MAX_TRIALS = 10_000
TRAINING_STAGES = ("sweep", "train")


def _known_device(name: str) -> str:
    card_named(name)
    return name


def _known_study(name: Any) -> str:
    if not isinstance(name, str) or name not in STUDIES:
        raise ValueError(f"unknown study {name!r}. {did_you_mean(str(name), STUDIES)}")
    return name


def _names_of_one_kind(named: Any) -> Any:
    numbers = (
        [name for name in named if not isinstance(name, str)] if isinstance(named, dict) else []
    )
    # DVC sorts the names, and fails on a mixture.
    if 0 < len(numbers) < len(named or ()):
        raise ValueError(f"put the name {as_typed(numbers[0])} in quotes, so that it is text")
    return named


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


Named = BeforeValidator(_names_of_one_kind)
Probes = Annotated[list[str], Listed, AfterValidator(probe_list)]
DataName = Annotated[str, Field(pattern=r"^\w[\w.-]*$"), BeforeValidator(as_typed)]


def _option_keys(*steps: str, but: tuple[str, ...]) -> dict[str, Any]:
    """Offer the options that can be written. Those that YAML can say more of have a type here."""
    types: dict[str, Any] = {
        "layers": Annotated[list[Text], Listed],
        "layout": str | dict[Text, str],
        "output": int | str,
    }
    types |= {"probes": Probes, "seed": Seed}
    types |= {"task": Literal["auto", "classification", "regression"]}
    types |= dict.fromkeys(["linear_c", "svm_c"], Rate | Literal["auto"])
    options = (o for o in options_of(*steps) if o.metadata["written"] and o.name not in but)
    return {o.name: (types.get(o.name, o.metadata["written"]) | None, None) for o in options}


class _WithOptions(Keys):
    def given_options(self) -> dict[str, Any]:
        return self.model_dump(include=set(Options.__dataclass_fields__), exclude_none=True)

    @model_validator(mode="after")
    def _valid_options(self) -> Self:
        Options(**self.given_options())
        return self


Probe: Any = create_model(
    "Probe", __base__=_WithOptions, **_option_keys(CAPTURE, PROBING, but=("name",))
)


class Range(Keys):
    low: Number
    high: Number
    log: bool = False
    _is_whole: bool = False

    @model_validator(mode="wrap")
    @classmethod
    def _noting_whole_ends(cls, given: Any, validate: Any) -> Self:
        made = validate(given)
        if isinstance(given, dict):
            made._is_whole = isinstance(given["low"], int) and isinstance(given["high"], int)
        return made

    @property
    def ends(self) -> list[Any]:
        """As they were written, since a user's function may take only whole numbers."""
        return [int(end) if self._is_whole else end for end in (self.low, self.high)]

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("needs low ≤ high, and low > 0 with `log`")
        return self


def _range_or_choices(value: Any) -> Any:
    return Range.model_validate(value) if isinstance(value, dict) else as_list(value)


class Tpe(Keys):
    trials: Annotated[Count, Field(le=MAX_TRIALS)]
    space: Annotated[
        dict[str, Annotated[Range | list[Any], BeforeValidator(_range_or_choices)]],
        Field(min_length=1),
    ]
    pruning: bool = True
    parallel: Count = 1  # trials proposed together; the result never depends on the workers


def _study_of(sweep: dict[str, Any]) -> str:
    """A sweep that names a `model` anywhere trains the user's network."""
    tpe, cells = sweep.get("tpe"), as_list(sweep.get("cells"))
    places = sweep, sweep.get("grid"), tpe.get("space") if isinstance(tpe, dict) else None, *cells
    has_model = any(isinstance(place, dict) and "model" in place for place in places)
    return _known_study(sweep.get("study") or (CUSTOM if has_model else "oyallon"))


class Sweep(Keys):
    """Its other keys are settings of its study, and the defaults of its cells."""

    model_config = ConfigDict(extra="allow")

    study: str = "oyallon"
    grid: dict[str, Annotated[list[Any], Listed]] = {}
    seeds: Annotated[list[Seed], Listed] = []
    cells: list[dict[str, Any]] = []
    tpe: Tpe | None = None
    probe_epochs: Annotated[list[Seed], Listed] = []
    probe: Probe | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_study(cls, given: Any) -> Any:
        return given | {"study": _study_of(given)} if isinstance(given, dict) else given

    @classmethod
    def known_keys(cls, given: dict[str, Any]) -> Iterable[str]:
        return [*STUDIES[_study_of(given)].settings.known_keys(given), *cls.model_fields]

    @cached_property
    def defaults(self) -> Settings:
        return self.cell({})

    def cell(self, changes: dict[str, Any]) -> Settings:
        kind, defaults = STUDIES[self.study].settings, self.model_extra or {}
        replaced = dict.fromkeys(kind.alternatives if changes.keys() & {*kind.alternatives} else ())
        return kind.model_validate(defaults | replaced | changes)

    def grid_cells(self) -> list[Settings]:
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

    def corner_cells(self) -> list[Settings]:
        """Every cell of a grid; for TPE, a cell for each choice and each end of a range."""
        if not self.tpe:
            return self.grid_cells()
        axes = {
            k: axis.ends if isinstance(axis, Range) else axis for k, axis in self.tpe.space.items()
        }
        # A user's function need have no defaults for what is searched.
        others = {key: axis[0] for key, axis in axes.items()} if self.study == CUSTOM else {}
        return [self.cell(others | {key: value}) for key, axis in axes.items() for value in axis]

    @model_validator(mode="after")
    def _valid_cells(self) -> Self:
        axes = self.tpe.space if self.tpe else self.grid
        if empty := [name for name, axis in axes.items() if axis == []]:
            raise ValueError(f"`{empty[0]}` has no values")
        if self.seeds and "seed" in self.grid:
            raise ValueError("give `seeds` or a grid over `seed`, not both")
        listed_only, cells = self.defaults.listed_only, self.corner_cells()
        if self.study == CUSTOM and not all(cell.model_dump()["model"] for cell in cells):
            raise ValueError("every cell needs a `model`")
        if self.probe and self.study != CUSTOM:
            raise ValueError("`probe` is for a `model` of yours. The `probes` section has the rest")
        if self.probe_epochs and not STUDIES[self.study].has_epochs:
            raise ValueError(f"`probe_epochs` is not for {self.study}, which tries several rates")
        budgets = [cell.model_dump().get("epochs") or math.inf for cell in cells]
        if (last := max(self.probe_epochs, default=0)) > max(budgets):
            raise ValueError(f"`probe_epochs` has {last}, and training ends after {max(budgets)}")
        if self.tpe:
            if self.grid or self.cells or self.seeds:
                raise ValueError("`tpe` cannot be combined with `grid`, `cells` or `seeds`")
            if not all(cell.is_validated() for cell in cells):
                raise ValueError("`tpe` selects on validation rows, so `validation` cannot be 0")
            if ranged := [key for key in listed_only if isinstance(axes.get(key), Range)]:
                raise ValueError(f"`{ranged[0]}` takes a list of choices, not a range")
        return self


class _Model(_WithOptions):
    model: str
    data: Text
    weights: Text | None = None


class _Probing(_WithOptions):
    models: Probes | None = None
    upload_images: bool = False


_LISTS: dict[str, Any] = {
    name: (Probes | None, study.probes and list(study.probes)) for name, study in STUDIES.items()
}
Model: Any = create_model("Model", __base__=_Model, **_option_keys(CAPTURE, PROBING, but=("name",)))
Probing: Any = create_model(
    "Probing",
    __base__=_Probing,
    **_LISTS,
    **_option_keys(PROBING, but=("name", "probes", "device")),
)


class Compute(Keys):
    workers: Annotated[Count, Field(le=1024)] = 1
    threads: Annotated[Count, Field(le=1024)] | None = None
    scheduler: str | None = None


class Params(Keys):
    studies: Annotated[list[Annotated[str, AfterValidator(_known_study)]], Listed] = []
    sweeps: Annotated[dict[Text, Sweep], Named] = {}
    montavon: MontavonGrid = MontavonGrid()
    probes: Probing = Probing()
    data: dict[DataName, DataEntry] = {}
    models: Annotated[dict[Text, Model], Named] = {}
    device: Annotated[str, AfterValidator(_known_device)] = "auto"
    sweep: Compute = Compute()

    def sweeps_of(self, stage: str) -> dict[str, Sweep]:
        sections = {name: Sweep(**sweep) for name, sweep in self.montavon.as_sweeps().items()}
        sweeps = self.sweeps if stage == "sweep" else sections
        return {name: s for name, s in sweeps.items() if s.study in (*self.studies, CUSTOM)}

    def options(self, study: str, name: str = "") -> Options:
        """Return the options for a study's networks, or for the model or sweep of this name."""
        probes = getattr(self.probes, "models" if study == OWN_MODEL else study)
        sweep = self.sweeps.get(name) if study == CUSTOM else None
        entry = self.models[name] if study == OWN_MODEL else sweep and sweep.probe
        own = entry.given_options() if entry else {}
        return Options(
            **{"device": self.device, "probes": probes} | self.probes.given_options() | own
        )

    def options_for(self, trial: Trial) -> Options:
        name = trial.name.partition("/")[2] if trial.study == OWN_MODEL else trial.group
        return self.options(trial.study, name)

    def used_data(self) -> dict[str, DataEntry]:
        sweeps = [sweep for stage in TRAINING_STAGES for sweep in self.sweeps_of(stage).values()]
        names = {cell.data for sweep in sweeps for cell in (sweep.defaults, *sweep.corner_cells())}
        names |= {model.data for model in self.models.values()}
        return {name: self.data.get(name, DataEntry()) for name in sorted(names)}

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
