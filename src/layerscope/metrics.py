"""How a metric is named, shown and read. Each probe declares its own."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from layerscope.errors import LayerscopeError


@dataclass(frozen=True)
class Metric:
    """A number for each layer. The terminal, the page, the CSV files and MLflow all follow this.

    name: the `metric` of its rows in `Profile.table`.
    heading: its short name, over a column.
    format: as for `format()`. One that ends in % gives its chart an axis in per cent.
    reading: a sentence that says how to read it.
    higher_is_better: None if neither direction is better.
    title: its longer name, over a chart. By default, the heading.
    at: for a curve, the x whose value stands for the layer.
    headline: whether it is printed and drawn. The page's table and MLflow get it either way.
    score: for a score on the test rows, its kind, such as "accuracy". Findings rest on those.
    log_scale: whether its chart has a logarithmic axis.
    derive: computes it from the rest of a `Profile`, if the probe does not yield it.
    """

    name: str
    heading: str = ""
    format: str = ".3g"
    reading: str = ""
    higher_is_better: bool | None = None
    title: str = ""
    at: float | None = None
    headline: bool = True
    score: str = ""
    log_scale: bool = False
    derive: Callable[[Any], Any] | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        # The name also becomes an MLflow key and part of a file's name.
        if not re.fullmatch(r"\w[\w-]*", self.name):
            raise LayerscopeError(f"A metric's name takes letters, digits, _ and -: {self.name!r}.")
        try:
            self.text(0.5)
        except ValueError as error:
            raise LayerscopeError(f"The format of {self.name} is not one for floats.") from error
        object.__setattr__(self, "heading", self.heading or self.name)
        object.__setattr__(self, "title", self.title or self.heading)

    @property
    def key(self) -> str:
        """Its name in MLflow and in the report's CSV files."""
        return self.name if self.at is None else f"{self.name}_{self.at:g}"

    @property
    def explanation(self) -> str:
        direction = {True: "Higher is better.", False: "Lower is better.", None: ""}
        return f"{self.reading} {direction[self.higher_is_better]}".strip()

    @property
    def meaning(self) -> str:
        """Its title and explanation, for wherever its short heading stands."""
        return f"{self.title[:1].upper()}{self.title[1:]}. {self.explanation}".strip()

    def text(self, value: float) -> str:
        return format(value, self.format) if math.isfinite(value) else ""
