"""The hardest samples of a run, each beside its nearest neighbour."""

from typing import Any, NamedTuple

import pandas as pd

from layerscope.profile import Profile
from layerscope.reports.findings import hardest_samples


class Sample(NamedTuple):
    name: str
    label: str
    thumbnail: bytes | None


class HardSample(NamedTuple):
    sample: Sample
    why: str
    neighbour: Sample | None


def hard_samples(profile: Profile) -> list[HardSample]:
    def sample(split: str, index: Any, source: Any, label: Any) -> Sample:
        name = source if isinstance(source, str) and source else f"{split} row {int(index)}"
        return Sample(name, str(label), profile.thumbnails.get(f"{split}/{int(index)}"))

    hard = []
    for row in hardest_samples(profile.shareable()).to_dict("records"):
        if row["split"] == "train":
            layers = int(row["boundary_layers"])
            where = "layer" if layers == 1 else f"{layers} layers"
            why = f"Beside another class in the last {where}"
        else:
            why = f"Settles only at {profile.layers[int(row['prediction_depth'])]}"
        neighbour = None
        if pd.notna(row["neighbour_index"]):
            neighbour = sample(
                "train", row["neighbour_index"], row["neighbour_source"], row["neighbour_label"]
            )
        own = sample(row["split"], row["index"], row["source"], row["label"])
        hard.append(HardSample(own, why, neighbour))
    return hard
