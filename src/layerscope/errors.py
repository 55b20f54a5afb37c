"""Errors that the user can act on. The commands show them as one line, with no traceback."""

import difflib
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

# This matches "user:password@" in a URI. A password may hold any character, even / and @, so the
# match runs to the last @. A URI that starts with "host/" or "host:port/" has no login, and an @
# in it belongs to the path.
LOGIN = re.compile(r"(?<=://)(?![^\s:/@]*(?::\d+)?/)(\S*)@")

EXTRA_OF_MODULE = {
    **dict.fromkeys(["dask", "dask_jobqueue", "distributed"], "dask"),
    **dict.fromkeys(["filelock", "mlflow", "requests", "sqlalchemy"], "mlflow"),
    **dict.fromkeys(["mlxtend", "optuna", "optuna_dashboard", "pydantic", "ruamel"], "pipeline"),
    "lightning": "lightning",
    "psycopg": "postgres",
    "timm": "timm",
    "torchvision": "torchvision",
    **dict.fromkeys(["pyarrow", "soundfile", "transformers"], "hf"),
}


class LayerscopeError(ValueError):
    """Bad input, or something missing from the machine. The message names the cause."""


class ModelError(LayerscopeError):
    """The user's model raised, so the fault is in its code and not in how it was named."""


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """Return a sentence with the valid names nearest to `name`."""
    valid = list(valid)
    if nearest := difflib.get_close_matches(name, valid, n=3):
        return f"Did you mean {' or '.join(map(repr, nearest))}?"
    return f"Choose from: {', '.join(valid[:20])}{', …' if len(valid) > 20 else '.'}"


def without_credentials(text: object) -> str:
    """Drop the user name and password from every URI in `text`."""
    text = re.sub(r"(?i)\b(password|token)=[^\s&]+", r"\1=***", str(text))
    return LOGIN.sub("", text)


@contextmanager
def needing_extras() -> Iterator[None]:
    """Say which extra to install when one of its modules is missing. It is a decorator too."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        # If the package itself was imported, only a part is missing, and the extra would not help.
        if module not in EXTRA_OF_MODULE or sys.modules.get(module):
            raise
        extra = EXTRA_OF_MODULE[module]
        raise LayerscopeError(
            f"{module} is missing. It comes with layerscope's `{extra}` extra. {_advice(extra)}"
        ) from error


def _advice(extra: str) -> str:
    """layerscope is not on PyPI, so its name is safe only for a Python that has it installed."""
    from importlib.metadata import distributions

    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    install = f"{python} -m pip install" if find_spec("pip") else f"uv pip install -p {python}"
    if any(distributions(name="layerscope")):
        return f'Run: {install} "layerscope[{extra}]"'
    return f'In a checkout of layerscope, run: {install} ".[{extra}]"'


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """End a command with one line and a non-zero status where a traceback would not help."""
    try:
        with needing_extras():
            yield
    except (LayerscopeError, OSError) as error:
        sys.exit(f"error: {without_credentials(error)}")
    except KeyboardInterrupt:
        sys.exit(130)
