"""What params.yaml may say of one data set."""

from typing import Annotated

from pydantic import Field

from layerscope.studies.settings import Count, Keys, Text


class DataEntry(Keys):
    path: Text | None = None
    size: Annotated[Count, Field(le=4096)] | None = None
