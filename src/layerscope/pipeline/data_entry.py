"""What params.yaml may say of one data set."""

from typing import Annotated, Literal

from pydantic import Field

from layerscope.studies.settings import Count, Keys, Listed, Text


class DataEntry(Keys):
    path: Text | None = None
    size: Annotated[Count, Field(le=4096)] | None = None
    # These are for a table.
    input_column: Text | None = None
    label_column: Annotated[list[Text], Listed] | None = None
    group_column: Text | None = None
    split_column: Text | None = None
    task: Literal["auto", "classification", "regression"] | None = None
