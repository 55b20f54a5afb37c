"""Reading params.yaml, with one line that says what is wrong with it."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from layerscope.errors import LayerscopeError
from layerscope.pipeline.paths import PARAMS
from layerscope.pipeline.schema import Params


class _TypedNumbers(SafeConstructor):
    """Gives numbers that remember how they were typed, for the keys that take text."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        value = super().construct_object(node, deep)
        if type(value) in (int, float) and node.value != str(value):
            return type("Typed", (type(value),), {"typed": node.value})(value)
        return value


def read_yaml(path: Path, keep_comments: bool = False) -> Any:
    """Read YAML 1.2, as DVC does: `1e-3` is a number and `no` is text."""
    yaml = YAML(typ="rt" if keep_comments else "safe", pure=True)
    if not keep_comments:
        yaml.Constructor = _TypedNumbers
    try:
        return yaml.load(path.read_bytes())
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        # It comes with text pasted from a web page, and looks like any other space.
        pasted = "\N{NO-BREAK SPACE}".encode() in path.read_bytes()
        hint = ". Replace the file's no-break spaces (U+00A0) by plain ones." if pasted else ""
        raise LayerscopeError(f"{path}, line {line}: {error.problem}{hint}") from error
    except YAMLError as error:
        raise LayerscopeError(f"{path} is not UTF-8 text: {str(error).splitlines()[0]}") from error


def load_params(path: Path = PARAMS) -> Params:
    given = read_yaml(path)
    try:
        params = Params.model_validate(given)
    except ValidationError as error:
        raise LayerscopeError(f"{path}: {_explained(error)}") from error
    # dvc.yaml names the sections, and DVC stops at one that is absent.
    if absent := [name for name in Params.model_fields if name not in (given or {})]:
        raise LayerscopeError(f"{path}: the section `{absent[0]}:` is missing. It may be empty.")
    return params


def _explained(error: ValidationError) -> str:
    first = error.errors()[0]
    # Within a union, pydantic adds the name of the member that it tried.
    place = ".".join(str(part) for part in first["loc"] if "[" not in str(part))
    message = first["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if first["type"] in ("model_type", "dict_type"):
        message = "should be `key: value` pairs"
    if not isinstance(first["input"], dict | list):
        message += f", but is {first['input']!r}"
    return f"{place}: {message}" if place else message
