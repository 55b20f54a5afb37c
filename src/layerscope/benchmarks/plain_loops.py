"""What a careful user would write to get each block's mean features, with no layerscope.

As a script it reads `MODEL DATA PROBES`, and prints each probe's score for each block.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

IMAGE_BATCH, TEXT_BATCH = 64, 32


def blocks_of(model: Any) -> list[Any]:
    if hasattr(model, "layer1"):
        return [*model.layer1, *model.layer2, *model.layer3, *model.layer4]
    return list(
        model.h if hasattr(model, "h") else getattr(model, "blocks", None) or model.encoder.layers
    )


@torch.no_grad()
def hooked(model: Any, batches: Any) -> list[np.ndarray]:
    """Each batch has the model's keywords, and a mask of the positions to average, or None."""
    found: dict[Any, list[torch.Tensor]] = {block: [] for block in blocks_of(model)}

    def keep(block: Any, _: Any, output: Any) -> None:
        output = output[0] if isinstance(output, tuple) else output
        if real is not None:
            found[block].append((output * real[..., None]).sum(1) / real.sum(1, keepdim=True))
        else:
            found[block].append(output.mean((2, 3) if output.ndim == 4 else 1))

    hooks = [block.register_forward_hook(keep) for block in found]
    for inputs, real in batches:  # noqa: B007 (The hook reads it.)
        model(**inputs)
    for hook in hooks:
        hook.remove()
    return [torch.cat(parts).numpy() for parts in found.values()]


def of_images(model: Any, dataset: Any) -> list[np.ndarray]:
    loader = torch.utils.data.DataLoader(dataset, IMAGE_BATCH)
    return hooked(model, (({"x": images}, None) for images, _ in loader))


def of_texts(model: Any, tokenizer: Any, texts: list[str]) -> list[np.ndarray]:
    tokenizer.pad_token = tokenizer.eos_token
    parts = (texts[start : start + TEXT_BATCH] for start in range(0, len(texts), TEXT_BATCH))
    batches = (tokenizer(part, padding=True, return_tensors="pt") for part in parts)
    return hooked(model, ((batch, batch["attention_mask"]) for batch in batches))


def of_recordings(model: Any, waves: list[torch.Tensor]) -> list[np.ndarray]:
    """Padding would change what wav2vec2's first norm computes, so each goes alone."""
    return hooked(model, (({"input_values": wave[None]}, None) for wave in waves))


def _both_splits(spec: str, data: Path) -> list[tuple[list[np.ndarray], Any]]:
    library, _, name = spec.partition(":")
    if library == "hf":
        import pandas as pd
        from transformers import AutoModel, AutoTokenizer

        model, tokenizer = AutoModel.from_pretrained(name), AutoTokenizer.from_pretrained(name)
        table = pd.read_csv(data)
        parts = [table[table["split"] == split] for split in ("train", "test")]
        return [(of_texts(model, tokenizer, list(part["text"])), part["label"]) for part in parts]
    import timm
    from torchvision.datasets import ImageFolder

    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    folders = [ImageFolder(data / split, transform) for split in ("train", "test")]
    return [(of_images(model, folder), folder.targets) for folder in folders]


def main(spec: str, data: str, probes: str) -> None:
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    classifiers = {
        # At its default tolerance it stops early on wide layers, and gives other numbers.
        "linear": make_pipeline(StandardScaler(), LogisticRegression(tol=1e-5, max_iter=2000)),
        "knn": make_pipeline(StandardScaler(), KNeighborsClassifier(1)),
        "cosine_knn": KNeighborsClassifier(
            20, metric="cosine", weights=lambda distances: np.exp(-distances / 0.07)
        ),
    }
    (train, labels), (test, truth) = _both_splits(spec, Path(data))
    layers = list(zip(train, test, strict=True))
    scores = {
        name: [classifiers[name].fit(a, labels).score(b, truth) for a, b in layers]
        for name in probes.split(",")
    }
    print(json.dumps(scores))


if __name__ == "__main__":
    main(*sys.argv[1:])
