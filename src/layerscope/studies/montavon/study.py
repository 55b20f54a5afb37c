"""The settings of Montavon's networks, and their place in the pipeline."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field

from layerscope.reports.sections import Section
from layerscope.runs import Run
from layerscope.studies.base import Study
from layerscope.studies.montavon.partition import partition
from layerscope.studies.settings import (
    Count,
    Listed,
    Number,
    Rate,
    Settings,
    Sized,
    added,
    in_epochs,
)

SMALLEST_SIDE, FEWEST_ROWS = 12, 96
Decay = Annotated[Number, Field(ge=0)]
Network = Literal["mlp", "pmlp", "cnn"]
Training = Literal["none", "alternate", "target"]


class _Shared(Settings):
    epochs: Count = 10
    batch_size: Count = 64
    # The selection split chooses one rate and one weight decay.
    learning_rates: Annotated[list[Rate], Listed, Field(min_length=1)] = [0.03, 0.1]
    weight_decays: Annotated[list[Decay], Listed, Field(min_length=1)] = added([5e-4])
    pretraining_epochs: Count = 5


class MontavonGrid(_Shared):
    """The `montavon` section of params.yaml."""

    networks: Annotated[list[Network], Listed] = list(get_args(Network))
    trainings: Annotated[list[Training], Listed] = list(get_args(Training))

    def as_sweeps(self) -> dict[str, dict[str, Any]]:
        grid = {"network": self.networks, "training": self.trainings}
        shared = self.model_dump(exclude={"networks", "trainings"})
        return (
            {"montavon": {"study": "montavon", "grid": grid, **shared}}
            if all(grid.values())
            else {}
        )


class MontavonSettings(_Shared):
    labelled = ("network", "training")

    network: Network = "mlp"
    training: Training = "target"

    @property
    def candidates(self) -> list[tuple[float, float]]:
        """The rates and weight decays that are tried, in their order."""
        return [(rate, decay) for decay in self.weight_decays for rate in self.learning_rates]

    def on(self, data: Sized) -> Self:
        _, height, width = data.shape
        needs = {
            f"at least {FEWEST_ROWS} training images": data.train_rows < FEWEST_ROWS,
            "square images, to rotate them": self.training == "alternate" and height != width,
            "values from 0 to 1, for the RBMs": self.network == "pmlp" and not data.in_unit_range,
            f"images of at least {SMALLEST_SIDE} pixels a side": self.network == "cnn"
            and min(height, width) < SMALLEST_SIDE,
        }
        if unmet := [need for need, is_unmet in needs.items() if is_unmet]:
            raise ValueError(unmet[0])
        return self

    def hashed(self, data: Sized) -> dict[str, Any]:
        """What a network does not use counts as zero, so that changing it retrains nothing."""
        unused: dict[str, Any] = {} if self.network == "pmlp" else {"pretraining_epochs": 0}
        if self.training != "none":
            return self.without_unused() | unused
        unused |= {"epochs": 0, "batch_size": 0, "learning_rates": []}
        return self.without_unused("weight_decays") | unused

    def logged(self) -> dict[str, Any]:
        return super().logged() | {"budget": in_epochs(self.epochs)}

    def label(self) -> str:
        return f"{self.network}-{self.training}"

    def parts(self) -> Iterable[str]:
        return f"network {self.network}", "recipe montavon"

    def work(self) -> float:
        epochs = 0 if self.training == "none" else self.epochs * len(self.candidates)
        return 1 + epochs + (self.pretraining_epochs if self.network == "pmlp" else 0)

    def is_validated(self) -> bool:
        return self.training != "none"


class Montavon(Study):
    settings = MontavonSettings
    versions = {
        "network mlp": 1,
        "network pmlp": 1,
        "network cnn": 1,
        "recipe montavon": 1,
    }
    probes = ("kpca",)
    pool = "flatten"
    has_epochs = False

    def network(self, **blueprint: Any) -> Any:
        from layerscope.studies.montavon.network import montavon_network

        return montavon_network(**blueprint)

    def train(self, settings: MontavonSettings, images: Any, place: Any) -> Any:
        from layerscope.studies.montavon.recipe import train_montavon

        return train_montavon(settings, images, place)

    def analysed(self, source: Any, params: Mapping[str, Any]) -> Any:
        """Both splits of the analysis are rows of the data set's training images."""
        _, _, fit, test = partition(source.train.labels, params["seed"])
        splits = {
            "train": replace(source.train, rows=fit),
            "test": replace(source.train, rows=test),
        }
        return replace(source, **splits)

    def sections(self, runs: list[Run]) -> list[Section]:
        from layerscope.studies.montavon.report import sections

        return sections(runs)

    def metrics(self, runs: list[Run]) -> dict[str, Any]:
        from layerscope.studies.montavon.report import metrics

        return metrics(runs)
