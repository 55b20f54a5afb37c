"""The hardest samples of a profile, each beside its nearest neighbour."""

from typing import Any, NamedTuple

import pandas as pd

from layerscope.profile import Profile

HARDEST_PER_SPLIT = 6
LIKELY_WRONG = 0.5


class Sample(NamedTuple):
    name: str
    label: str
    thumbnail: bytes | None
    text: str | None


class HardSample(NamedTuple):
    sample: Sample
    why: str
    neighbour: Sample | None


def hardest_samples(profile: Profile) -> pd.DataFrame:
    """Return the rows of `profile.samples` that a report shows: the hardest of each split."""
    samples = profile.samples
    if samples.empty:
        return samples
    hardest = []
    for split, hardness in (("train", "boundary_layers"), ("test", "prediction_depth")):
        column, least = ("label_doubt", LIKELY_WRONG) if "label_doubt" in samples else (hardness, 0)
        is_hard = samples[column].to_numpy(dtype=float, na_value=0) > least
        hardest.append(samples[is_hard & (samples["split"] == split)].head(HARDEST_PER_SPLIT))
    return pd.concat(hardest)


def hard_samples(profile: Profile) -> list[HardSample]:
    def sample(split: str, index: Any, source: Any, label: Any) -> Sample:
        name = source if isinstance(source, str) and source else f"{split} row {int(index)}"
        key = f"{split}/{int(index)}"
        return Sample(name, str(label), profile.thumbnails.get(key), profile.texts.get(key))

    hard = []
    for row in hardest_samples(profile.shareable()).to_dict("records"):
        if "label_doubt" in row:
            doubt = f"A {row['split']} label with doubt {row['label_doubt']:.2f}"
            why = f"{doubt}. Suggested: {row['suggested_label']}"
        elif row["split"] == "train":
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
