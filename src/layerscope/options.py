"""Every option of a profile. Python, the command and params.yaml all read this one list."""

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from numbers import Integral
from typing import Any, Self, TypeVar

from layerscope.errors import LayerscopeError, did_you_mean

Function = TypeVar("Function", bound=Callable[..., Any])
# An option decides how a table is read, how features are captured, or how they are probed.
READING, CAPTURE, PROBING = "reading", "capture", "probing"


def _option(default: Any, written: Any, *steps: str, help: str, least: int | None = None) -> Any:
    """`written` is its type or types as text, or None if only Python can give it."""
    about = {"written": written, "steps": steps, "help": help, "least": least}
    return field(default=default, metadata=about)


@dataclass(frozen=True)
class Options:
    layers: Sequence[str] | None = _option(
        None,
        list,
        CAPTURE,
        help="The modules to probe, as names or globs like blocks.*. Default: one for each block.",
    )
    pool: str | Callable[[Any], Any] = _option(
        "mean",
        str,
        CAPTURE,
        help="How an output becomes a row: mean averages its positions, flatten keeps them all, "
        "cls and last take that token, and tokens makes a row of each.",
    )
    skip_tokens: int = _option(
        0, int, CAPTURE, least=0, help="How many leading class and register tokens to leave out."
    )
    layout: str | Mapping[str, str] | None = _option(
        None, str, CAPTURE, help="The axes, such as BHWC, if the model does not show them."
    )
    output: str | int | None = _option(
        None,
        (int, str),
        CAPTURE,
        help="The key or position to take where a layer gives a dict or tuple.",
    )
    forward: Callable[[Any, Any], Any] | None = _option(
        None, None, CAPTURE, help="forward(model, inputs) runs the model, if calling it does not."
    )
    preprocess: Any = _option(
        None,
        None,
        CAPTURE,
        help="A tokenizer, processor or function for texts and files. Default: the model's own.",
    )
    mask: Callable[[Any], Any] | None = _option(
        None, None, CAPTURE, help="mask(inputs) is True for real tokens. Default: attention_mask."
    )
    batch_size: int | None = _option(
        None,
        int,
        CAPTURE,
        least=1,
        help="The most rows to run at once. Default: what suits the device.",
    )
    memory_budget: float | None = _option(
        None, float, CAPTURE, help="Bytes of features to hold. More go to temporary files."
    )
    baseline: bool = _option(
        False, bool, CAPTURE, help="Also probe the same model with untrained weights."
    )
    input_column: str | None = _option(
        None, str, READING, help="The column that the model reads. Default: found by its name."
    )
    label_column: Sequence[str] | str | None = _option(
        None, list, READING, help="The column or columns to predict. Default: label, or tags."
    )
    group_column: str | None = _option(
        None, str, READING, help="The column whose ids no split divides. Default: group."
    )
    split_column: str | None = _option(
        None, str, READING, help="The column that says train or test. Default: split."
    )
    probes: Sequence[Any] | str | None = _option(
        None,
        list,
        PROBING,
        help="The probes to run, by name or as module:Class. Default: all but svm and kpca.",
    )
    task: str = _option(
        "auto",
        str,
        PROBING,
        help="What the labels are: auto, classification or regression. Several columns of 0 and 1 "
        "are multi-label.",
    )
    groups: Any = _option(
        None,
        None,
        PROBING,
        help="An id for each row, such as its patient. No split divides a group.",
    )
    control: bool = _option(
        False,
        bool,
        PROBING,
        help="Also fit the linear probe on random labels, for its selectivity.",
    )
    maps: bool = _option(
        True, bool, PROBING, help="Draw a map of a sample of the rows at every layer."
    )
    linear_c: float | str = _option(
        "auto",
        (float, str),
        PROBING,
        help="The linear probe's C, the inverse of its penalty. auto tunes it for each layer.",
    )
    svm_c: float | str = _option(
        1.0, (float, str), PROBING, help="The SVM's C, its penalty on errors. auto tunes it once."
    )
    max_rows: int | None = _option(
        None,
        int,
        CAPTURE,
        PROBING,
        least=2,
        help="Use at most this many rows of each split, as a seeded, stratified sample.",
    )
    seed: int = _option(
        0,
        int,
        CAPTURE,
        PROBING,
        least=0,
        help="The seed of the splits, samples, baseline and random transforms.",
    )
    device: str = _option(
        "auto",
        str,
        CAPTURE,
        PROBING,
        help="Where to compute: auto, cpu, cuda, or a card such as cuda:1.",
    )
    name: str | None = _option(
        None, str, CAPTURE, PROBING, help="What the report and MLflow call the profile."
    )
    verbose: bool = _option(
        True, None, CAPTURE, help="List each layer's shape before and after pooling."
    )

    def __post_init__(self) -> None:
        for option in fields(self):
            value, least = getattr(self, option.name), option.metadata["least"]
            if least is None or (value is None and option.default is None):
                continue
            if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
                raise LayerscopeError(
                    f"{option.name} must be a whole number from {least}, not {value!r}."
                )

    @classmethod
    def of(cls, function: Callable[..., Any], given: Mapping[str, Any]) -> Self:
        """Check the keywords that were passed to a function which `takes` options."""
        taken = inspect.signature(function).parameters
        for name in given.keys() - taken.keys():
            hint = "It belongs to `probe`." if hasattr(cls, name) else did_you_mean(name, taken)
            raise LayerscopeError(f"Unknown option {name!r}. {hint}")
        return cls(**given)

    def chosen(self, *steps: str) -> dict[str, Any]:
        """Return the options that can change what these steps give, and are not at the default."""
        return {
            option.name: getattr(self, option.name)
            for option in options_of(*steps)
            if option.metadata["written"] and getattr(self, option.name) != option.default
            if option.name not in ("device", "memory_budget", "name")
        }


def options_of(*steps: str) -> list[Field[Any]]:
    return [option for option in fields(Options) if {*steps} & {*option.metadata["steps"]}]


def takes(*steps: str, but: Sequence[str] = ()) -> Callable[[Function], Function]:
    """Spell out a function's `**options` in its signature and its docstring."""
    offered = [option for option in options_of(*steps) if option.name not in but]

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        keywords = [
            inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
            for option in offered
        ]
        own = list(signature.parameters.values())[:-1]
        function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
        lines = "".join(f"\n{option.name}: {option.metadata['help']}" for option in offered)
        function.__doc__ = f"{inspect.getdoc(function)}\n\nOptions:{textwrap.indent(lines, '    ')}"
        return function

    return decorate
