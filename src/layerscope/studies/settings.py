"""The base of every part of params.yaml, and of every study's settings."""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Protocol, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from layerscope.errors import did_you_mean


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def as_typed(value: Any) -> Any:
    """The layer `0.10` is not the layer `0.1`, though YAML reads both as one number."""
    return getattr(value, "typed", value)


Text = Annotated[str, BeforeValidator(as_typed)]
Listed = BeforeValidator(as_list)
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_boolean)]
Rate = Annotated[Number, Field(gt=0)]
Count = Annotated[int, Field(ge=1, le=10**8), BeforeValidator(_not_boolean)]
Seed = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_not_boolean)]


def added(default: Any) -> Any:
    """Mark a setting that came after a release. At its default, it retrains nothing."""
    return Field(default, json_schema_extra={"added": True})


class Keys(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    @classmethod
    def known_keys(cls, given: dict[str, Any]) -> Iterable[str]:
        return cls.model_fields

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, given: Any) -> Any:
        """A key with nothing after it takes its default."""
        if not isinstance(given, dict):
            return {} if given is None else given
        known = cls.known_keys(given)
        for key in given:
            if key not in known:
                raise ValueError(f"unknown key {key!r}. {did_you_mean(str(key), known)}")
        own = cls.model_fields
        return {key: value for key, value in given.items() if value is not None or key not in own}


class Sized(Protocol):
    """What is known of a data set before it is loaded."""

    @property
    def train_rows(self) -> int: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def in_unit_range(self) -> bool: ...


class Settings(Keys):
    """One trial of a study. This one object is validated, hashed, logged and shown."""

    # Keys that replace one another, those that `label` spells, and those that take no range.
    alternatives: ClassVar[tuple[str, ...]] = ()
    labelled: ClassVar[tuple[str, ...]] = ()
    listed_only: ClassVar[tuple[str, ...]] = ()

    data: Text = "mnist5k"
    seed: Seed = 0

    def on(self, data: Sized) -> Self:
        """Fill in what depends on the data, or raise ValueError with what the data lack."""
        return self

    def hashed(self, data: Sized) -> dict[str, Any]:
        """Return all that decides the weights, and nothing else."""
        return self.without_unused()

    def logged(self) -> dict[str, Any]:
        return self.model_dump(exclude={"data"}, exclude_none=True)

    def label(self) -> str:
        """Return the start of the trial's name."""
        return ""

    def parts(self) -> Iterable[str]:
        """Name the entries of its study's `versions` that this trial uses."""
        return "network", "recipe"

    def work(self) -> float:
        """Return a number that grows with the training time, so that the longest starts first."""
        return 1.0

    def judged_by(self) -> tuple[str, str]:
        """Return the score that chooses among trials, and whether to maximize or minimize it."""
        return "validation_accuracy", "maximize"

    def is_validated(self) -> bool:
        """Whether it gets the score by which a winner can be chosen."""
        return True

    def without_unused(self, *excluded: str) -> dict[str, Any]:
        unused = {
            key for key, value in self.added_defaults().items() if getattr(self, key) == value
        }
        return self.model_dump(exclude={"data", *unused, *excluded}, exclude_none=True)

    @classmethod
    def added_defaults(cls) -> dict[str, Any]:
        return {
            key: field.default for key, field in cls.model_fields.items() if field.json_schema_extra
        }


def in_epochs(count: int) -> str:
    return "1 epoch" if count == 1 else f"{count} epochs"
