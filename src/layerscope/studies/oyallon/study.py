"""The plain network's settings, and its place in the pipeline."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from layerscope.degrees import rectified_channels
from layerscope.reports.sections import Section
from layerscope.runs import Run
from layerscope.studies.base import Study
from layerscope.studies.settings import Count, Number, Rate, Settings, Sized, in_epochs

PAPER_STEPS, PAPER_RATE = 120_000, 0.25
FAST_EPOCHS = 16
# The exact slope of `signed_sqrt` is 158 at zero, so a few values would swamp each gradient.
FAST_SOFTENING = 0.1


def _whole_groups(depth: int) -> int:
    if depth % 6 != 1:
        raise ValueError("must be 1 + 6m, such as 7, 13 or 19")
    return depth


class PlainSettings(Settings):
    alternatives = ("epochs", "steps")
    labelled = ("width", "degree", "nonlinearity")
    listed_only = ("depth",)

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

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.epochs and self.steps:
            raise ValueError("give `epochs` or `steps`, not both")
        return self

    @property
    def k(self) -> int:
        """How many channels are non-linear."""
        return rectified_channels(self.width, self.degree if self.nonlinearity == "relu" else 1)

    @property
    def softening(self) -> float:
        return FAST_SOFTENING if (self.recipe, self.nonlinearity) == ("fast", "signed_sqrt") else 0

    def validation_rows(self, train_rows: int) -> int:
        return math.ceil(train_rows * self.validation - 1e-9)

    def on(self, data: Sized) -> Self:
        rows = data.train_rows - self.validation_rows(data.train_rows)
        batch_size, is_paper = min(self.batch_size, rows), self.recipe == "paper"
        epochs = self.epochs or (None if self.steps or is_paper else FAST_EPOCHS)
        steps = epochs * (rows // batch_size) if epochs else self.steps or PAPER_STEPS
        # `fast` takes steps relative to the weights' norm, so a longer run needs smaller ones.
        rate = PAPER_RATE if is_paper else round(min(0.06, 3 / math.sqrt(steps)), 4)
        filled = {"epochs": epochs, "steps": steps, "batch_size": batch_size}
        filled_in = {"learning_rate": self.learning_rate or rate, "degree": self.k / self.width}
        return self.model_copy(update=filled | filled_in)

    def hashed(self, data: Sized) -> dict[str, Any]:
        # In whole numbers, so that two ways to ask for the same training are one trial.
        exact = {
            "k": self.k,
            "validation_rows": self.validation_rows(data.train_rows),
            "rivals": [],
        }
        softened = {"softening": self.softening} if self.softening else {}
        return self.without_unused("epochs", "validation", "degree") | exact | softened

    def logged(self) -> dict[str, Any]:
        budget = in_epochs(self.epochs) if self.epochs else f"{self.steps:,} steps"
        return self.model_dump(exclude={"data", "epochs"}) | {"k": self.k, "budget": budget}

    def label(self) -> str:
        return f"K{self.width}-{f'k{self.k}' if self.nonlinearity == 'relu' else self.nonlinearity}"

    def parts(self) -> Iterable[str]:
        return "network plain", f"recipe {self.recipe}"

    def work(self) -> float:
        # Below some 64 channels, the time goes into the activations and not the products.
        return (self.steps or 0) * self.batch_size * self.depth * self.width * (self.width + 64)

    def is_validated(self) -> bool:
        return self.validation > 0


class Oyallon(Study):
    settings = PlainSettings
    versions = {"network plain": 1, "recipe fast": 1, "recipe paper": 1}
    probes = ("knn", "svm", "contraction", "boundary")
    axes = ("width", "degree")
    headings = {"width": "K", "k": "k", "degree": "k/K"}

    def network(self, **blueprint: Any) -> Any:
        from layerscope.studies.oyallon.network import plain_network

        return plain_network(**blueprint)

    def train(self, settings: PlainSettings, images: Any, place: Any) -> Any:
        from layerscope.studies.oyallon.recipe import train_plain

        return train_plain(settings, images, place)

    def sections(self, runs: list[Run]) -> list[Section]:
        from layerscope.studies.oyallon.report import sections

        return sections(runs, self)

    def published(self, run: Run) -> float | None:
        from layerscope.studies.oyallon.cohorts import Architecture
        from layerscope.studies.oyallon.published import PUBLISHED

        return PUBLISHED.get(run.params["dataset"], {}).get(Architecture.of(run))
