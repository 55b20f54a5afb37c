"""The settings of the user's network, and its place in the pipeline."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from layerscope.options import Options
from layerscope.privacy import without_folders
from layerscope.studies.base import Study
from layerscope.studies.settings import Count, Number, Rate, Settings, Sized, Text

CUSTOM = "custom"
HUBS = ("timm:", "torchvision:", "hf:")
SCORE_OF_TARGET = {
    "classes": "accuracy",
    "tokens": "accuracy",
    "multilabel": "auroc",
    "values": "r2",
}
OBJECTIVES = [f"validation_{name}" for name in ("accuracy", "auroc", "r2", "loss")]
RATE, FINE_TUNING_RATE = 1e-3, 1e-4


class CustomSettings(Settings):
    """Its other keys are arguments of the user's functions."""

    model_config = ConfigDict(extra="allow")

    model: Text = ""  # empty only in the defaults of a sweep over models
    weights: Text | None = None
    train: Text | None = None
    epochs: Count = 10
    batch_size: Count = 64
    learning_rate: Rate | None = None
    weight_decay: Annotated[Number, Field(ge=0)] = 0.01
    validation: Annotated[Number, Field(ge=0, le=0.5)] = 0.1
    augment: bool = False
    mixed_precision: bool = True
    objective: Text | None = None
    direction: Literal["maximize", "minimize"] | None = None

    @classmethod
    def known_keys(cls, given: dict[str, Any]) -> Iterable[str]:
        """The functions' signatures say which are known, once they are imported."""
        return [key for key in given if isinstance(key, str)]

    @model_validator(mode="before")
    @classmethod
    def _plain_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        """They are stored with the weights, so the function gets them as JSON gives them back."""
        return {
            key: value if key in cls.model_fields else json.loads(json.dumps(value, default=str))
            for key, value in given.items()
        }

    @model_validator(mode="after")
    def _known_objective(self) -> Self:
        if self.has_own_objective and not self.train:
            raise ValueError(f"without `train`, `objective` is one of {', '.join(OBJECTIVES)}")
        return self

    @property
    def arguments(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def has_own_objective(self) -> bool:
        """Then the network need not give logits, and only the user's loop scores it."""
        return self.objective not in (None, *OBJECTIVES)

    def on(self, data: Sized) -> Self:
        target = getattr(data, "target", "classes")  # An ImageSet always has classes.
        if not target and not self.has_own_objective:
            raise ValueError("labels, which it needs unless your own loop yields the `objective`")
        usual = f"validation_{SCORE_OF_TARGET.get(target)}"
        objective = self.objective or usual
        if not self.has_own_objective and objective not in (usual, "validation_loss"):
            raise ValueError(f"labels that {objective} can score. Its score is {usual}")
        if self.augment and len(data.shape) != 3:
            raise ValueError("images, which `augment` needs")
        is_cost = "loss" in objective or "error" in objective
        is_pretrained = self.weights or self.model.startswith(HUBS)
        filled = {
            "learning_rate": self.learning_rate or (FINE_TUNING_RATE if is_pretrained else RATE),
            "objective": objective,
            "direction": self.direction or ("minimize" if is_cost else "maximize"),
        }
        return self.model_copy(update=filled)

    def hashed(self, data: Sized) -> dict[str, Any]:
        # Among our own scores the choice changes no weight. It reaches pruning as the rivals.
        unused = () if self.has_own_objective else ("objective",)
        return self.without_unused("direction", *unused)

    def logged(self) -> dict[str, Any]:
        shown = super().logged() | self.arguments
        return {k: without_folders(v) if isinstance(v, str) else v for k, v in shown.items()}

    def parts(self) -> Iterable[str]:
        return ["own loop" if self.train else "recipe adamw"]

    def work(self) -> float:
        return self.epochs

    def judged_by(self) -> tuple[str, str]:
        assert self.objective
        assert self.direction
        return self.objective, self.direction

    def is_validated(self) -> bool:
        return self.validation > 0 or self.has_own_objective


class Custom(Study):
    settings = CustomSettings
    versions = {"recipe adamw": 1, "own loop": 1}
    probes = None

    def network(self, **blueprint: Any) -> Any:
        from layerscope.studies.custom.network import build_model

        return build_model(blueprint).network

    def train(self, settings: CustomSettings, images: Any, place: Any) -> Any:
        from layerscope.studies.custom.recipe import train_custom

        return train_custom(settings, images, place)

    def read(self, weights: Path) -> Any:
        from layerscope.studies.custom.network import read_model

        return read_model(weights)

    def captured_with(self, options: Options, model: Any) -> Options:
        return options
