"""The most doubtful labels, or else the hardest rows, each beside its nearest neighbour."""

from typing import Any, NamedTuple

import pandas as pd

from layerscope.csv_files import as_csv
from layerscope.profile import Profile
from layerscope.reports.sections import counted

HARDEST_PER_SPLIT = 12
LIKELY_WRONG = 0.5
MOST_LISTED = 10_000
LISTED_COLUMNS = ["split", "index", "source", "label", "suggested_label", "label_doubt"]


class Sample(NamedTuple):
    name: str
    label: str
    thumbnail: bytes | None
    text: str | None


class HardSample(NamedTuple):
    sample: Sample
    suggested: str | None
    why: str
    neighbour: Sample | None


class Gallery(NamedTuple):
    title: str
    about: str
    cards: list[HardSample]
    csv: bytes = b""


def doubted(samples: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that probably have another class than their label, the surest first."""
    differs = samples["suggested_label"] != samples["label"]
    rows = samples[differs & (samples["label_doubt"] > LIKELY_WRONG)]
    return rows.sort_values("label_doubt", ascending=False, kind="stable")


def hardest_samples(profile: Profile) -> pd.DataFrame:
    """Return the rows of `profile.samples` that a report shows: the hardest of each split."""
    samples = profile.samples
    if samples.empty:
        return samples
    if "label_doubt" in samples:
        return doubted(samples).groupby("split").head(HARDEST_PER_SPLIT)
    train, test = (
        samples[(samples["split"] == split) & (samples[name].to_numpy(float, na_value=0) > 0)]
        for split, name in (("train", "boundary_layers"), ("test", "prediction_depth"))
    )
    # Two rows that are each other's neighbour share one card.
    pairs = pd.Series(map(frozenset, zip(train["index"], train["neighbour_index"], strict=True)))
    train = train[~pairs.duplicated().to_numpy()]
    return pd.concat([train.head(HARDEST_PER_SPLIT), test.head(HARDEST_PER_SPLIT)])


def gallery(profile: Profile) -> Gallery | None:
    profile = profile.shareable()
    cards = [_card(profile, row) for row in hardest_samples(profile).to_dict("records")]
    if not cards:
        return None
    beside = "Below each is its nearest training row in the last layer."
    if "label_doubt" not in profile.samples:
        return Gallery(
            "Hardest samples", f"{beside} Look for wrong labels and ambiguous inputs.", cards
        )
    rows = doubted(profile.samples)
    about = (
        f"For {len(rows):,} of {counted(len(profile.samples), 'row')}, the probes suggest another "
        f"class, with a doubt above {LIKELY_WRONG}. The weaker the probes, the more of these are "
        f"merely hard, so check before you relabel. These are the surest of each split. {beside}"
    )
    if len(rows) > MOST_LISTED:
        about += f" The CSV file has the first {MOST_LISTED:,}, and samples.csv has all."
    listed = as_csv(rows[LISTED_COLUMNS].head(MOST_LISTED).round(4))
    return Gallery("Labels that may be wrong", about, cards, listed)


def _card(profile: Profile, row: dict[Any, Any]) -> HardSample:
    def sample(split: str, index: Any, source: Any, label: Any) -> Sample:
        key, name = f"{split}/{int(index)}", f"{split} row {int(index)}"
        name += f" · {source}" if isinstance(source, str) and source else ""
        return Sample(name, str(label), profile.thumbnails.get(key), profile.texts.get(key))

    if "label_doubt" in row:
        why = f"doubt {row['label_doubt']:.2f}"
    elif row["split"] == "train":
        layers = int(row["boundary_layers"])
        why = f"beside another class in the last {'layer' if layers == 1 else f'{layers} layers'}"
    else:
        why = f"settles only at {profile.layers[int(row['prediction_depth'])]}"
    neighbour = None
    if pd.notna(row["neighbour_index"]):
        neighbour = sample("train", *(row[f"neighbour_{n}"] for n in ("index", "source", "label")))
    own = sample(row["split"], row["index"], row["source"], row["label"])
    return HardSample(own, row.get("suggested_label"), why, neighbour)
