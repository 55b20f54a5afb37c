"""Which keys of a sweep go to which of the user's functions."""

import difflib
import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from torch import nn

from layerscope.capture.hub import local
from layerscope.capture.state import seeded
from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.importing import import_callable
from layerscope.studies.custom.study import HUBS, CustomSettings

Function = Callable[..., Any]
ABOUT_DATA = ("classes", "channels", "input_shape")
SHARED_SETTINGS = ("epochs", "batch_size", "learning_rate", "weight_decay", "seed")
FOR_LOOPS = ("validation_batches", "device")
# A loop's first two arguments are the network and the batches, whatever it calls them.
LOOP_POSITIONS = 2
SWEEP_KEYS = ("grid", "seeds", "cells", "tpe", "probe", "probe_epochs")


def users_function(spec: str) -> Function:
    if ":" not in spec:
        raise LayerscopeError(f"{spec!r} should be module:function, such as nets:build.")
    # Whatever the module draws as it is imported is then the same in every trial.
    with seeded(0):
        function = import_callable(local(spec), "function")
    if isinstance(function, nn.Module):
        raise LayerscopeError(f"{spec} is a network. Name the function or class that builds one.")
    return function


class Signature:
    def __init__(self, spec: str, positions: int = 0) -> None:
        self.spec, self.function = spec, users_function(spec)
        listed = list(inspect.signature(self.function).parameters.values())
        if len(listed) < positions:
            raise LayerscopeError(f"{spec} should take the network and the batches first.")
        listed = listed[positions:]
        self.takes_any = any(item.kind is item.VAR_KEYWORD for item in listed)
        self.named = {
            item.name: item
            for item in listed
            if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)
        }

    def defaults(self) -> dict[str, Any]:
        """Return those that could have been written in params.yaml, and mean the same there."""
        plain = {}
        for name, item in self.named.items():
            with suppress(TypeError, ValueError):
                copy = json.loads(json.dumps(item.default, allow_nan=False))
                if type(copy) is type(item.default) and copy == item.default:
                    plain[name] = copy
        return plain

    def typed(self, name: str, value: Any) -> Any:
        """`dropout: 0` is a float if the function says so, and then a range of it is too."""
        item = self.named.get(name)
        is_float = item and (isinstance(item.default, float) or item.annotation in (float, "float"))
        return float(value) if is_float and type(value) is int else value


class Functions:
    """The user's functions of one trial: the one that builds the network, and any loop."""

    def __init__(self, settings: CustomSettings) -> None:
        self.settings = settings
        self.build = None if settings.model.startswith(HUBS) else Signature(settings.model)
        self.loop = Signature(settings.train, LOOP_POSITIONS) if settings.train else None
        self.both = [each for each in (self.build, self.loop) if each]
        self.named = {name for each in self.both for name in each.named}

    def arguments(self) -> dict[str, Any]:
        """Check the sweep's keys, and return them with the defaults of those that it leaves out."""
        given, ours = self.settings.arguments, [*CustomSettings.model_fields, *SWEEP_KEYS]
        for key in given.keys() - self.named:
            # A function with **keywords takes any key, but hardly one so like a key of ours.
            is_typo = difflib.get_close_matches(key, ours, cutoff=0.85)
            if is_typo or not any(each.takes_any for each in self.both):
                takers = " or ".join(filter(None, [self.settings.model, self.settings.train]))
                raise LayerscopeError(
                    f"{key!r} is neither a key of a sweep nor an argument of {takers}. "
                    f"{did_you_mean(key, [*sorted(self.named), *ours])}"
                )
        defaults = [each.defaults() for each in self.both]
        arguments = {
            name: value
            for own in defaults
            for name, value in own.items()
            if name not in (*ours, *ABOUT_DATA, *FOR_LOOPS)
            # Two functions with different defaults for one name each keep their own.
            if all(
                name not in each.named or (name in its and its[name] == value)
                for each, its in zip(self.both, defaults, strict=True)
            )
        } | given
        for each in self.both:
            arguments = {name: each.typed(name, value) for name, value in arguments.items()}
        return arguments

    def keywords(self, function: Signature | None, offered: Mapping[str, Any]) -> dict[str, Any]:
        """Return what to call a function with. Of `offered`, it gets only what it names."""
        if not function:
            return {}
        arguments = self.arguments()
        known = {name: getattr(self.settings, name) for name in SHARED_SETTINGS} | {**offered}
        keywords = {
            name: value for name, value in (known | arguments).items() if name in function.named
        }
        if function.takes_any:
            keywords |= {name: arguments[name] for name in arguments.keys() - self.named}
        for name, item in function.named.items():
            if item.default is item.empty and name not in keywords:
                raise LayerscopeError(f"{function.spec} needs `{name}`. Give it in the sweep.")
        return dict(sorted(keywords.items()))
