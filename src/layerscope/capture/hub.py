"""Hugging Face's models and processors, from the hub or a folder. Their own code never runs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from torch import nn

from layerscope.console import console
from layerscope.datasets.columns import AUDIO, IMAGES
from layerscope.errors import LayerscopeError, needing_extras

# For each kind of data, the part of a processor that reads it, and the class that loads that part.
PARTS = {
    IMAGES: ("image_processor", "AutoImageProcessor"),
    AUDIO: ("feature_extractor", "AutoFeatureExtractor"),
}
TEXT_PART = "tokenizer", "AutoTokenizer"
CLASSIFIERS = ("ImageClassification", "AudioClassification", "SequenceClassification")


class OwnProcessor(NamedTuple):
    """What was saved beside a model, which is loaded once the kind of data is known."""

    name: str

    @classmethod
    def of(cls, model: nn.Module) -> Self | None:
        name = getattr(getattr(model, "config", None), "name_or_path", None)
        return None if name is None else cls(name)


def is_hugging_face(thing: Any) -> bool:
    return any(kind.__module__.startswith("transformers.") for kind in type(thing).__mro__)


@contextmanager
def _loading(what: str) -> Iterator[Any]:
    """Yield the library, which then prints no reports, and no progress bars into a log."""
    with needing_extras():
        import transformers
    logging = transformers.utils.logging
    with ExitStack() as undo:
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled() and not console.is_terminal:
            undo.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        try:
            yield transformers
        except LayerscopeError:
            raise
        except Exception as error:  # The library raises many types for a missing or damaged file.
            reason = " ".join(str(error).split()).split(". ")[0][:300].rstrip(".")
            if "trust_remote_code" in str(error):
                reason = "it needs code of its own, which layerscope never runs"
            raise LayerscopeError(f"Could not load {what}: {reason}.") from error


def part_for(processor: Any, kind: str) -> Any:
    attribute, loader = PARTS.get(kind, TEXT_PART)
    if not isinstance(processor, OwnProcessor):
        return getattr(processor, attribute, processor)
    what = f"{attribute.replace('_', ' ')} for {kind}"
    if not processor.name:
        raise LayerscopeError(
            f"The model was not loaded by name, so it has no {what}. Pass one as `preprocess`."
        )
    with _loading(f"the {what} of {processor.name}") as transformers:
        part = getattr(transformers, loader).from_pretrained(
            processor.name, trust_remote_code=False
        )
    # Without its files, a tokenizer is built all the same, and reads every word as unknown.
    if attribute == "tokenizer" and len(part) <= len(part.all_special_tokens) + 2:
        raise LayerscopeError(f"{processor.name} has no tokenizer. Save one beside the model.")
    return part


def load_network(name: str, pretrained: bool, classes: int | None, tags: bool) -> nn.Module:
    """With `classes` it has a fresh head, for each token if `tags`. Otherwise it has no head."""
    name = local(name)
    with _loading(f"hf:{name}") as transformers:
        options = {"num_labels": classes} if classes else {}
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False, **options)
        auto = _classifier(transformers, config, tags) if classes else transformers.AutoModel
        if classes and getattr(config, "pad_token_id", 0) is None:
            # A causal classifier finds each text's end by this token.
            config.pad_token_id = _first(config.eos_token_id)
        if not pretrained:
            return auto.from_config(config, trust_remote_code=False)
        network, report = auto.from_pretrained(
            name,
            config=config,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=bool(classes),
        )
    if classes:
        return network.float()
    missing = {key for key in report["missing_keys"] if network.state_dict()[key].ndim > 1}
    # A checkpoint for masked words has no pooler, and a random one is no layer of the model.
    if any(key.startswith("pooler.") for key in missing):
        network.pooler = None
    if others := sorted(key for key in missing if not key.startswith(("pooler.", "decoder."))):
        raise LayerscopeError(f"hf:{name} lacks weights that its model needs, such as {others[0]}.")
    return network


def local(name: str) -> str:
    return str(Path(name).expanduser()) if name.startswith("~/") else name


def _first(ids: Any) -> Any:
    return ids[0] if isinstance(ids, list) else ids


def _classifier(transformers: Any, config: Any, tags: bool) -> Any:
    for task in ("TokenClassification",) if tags else CLASSIFIERS:
        auto = getattr(transformers, f"AutoModelFor{task}")
        if type(config) in auto._model_mapping:
            return auto
    raise LayerscopeError(f"transformers has no such classifier for a {config.model_type} model.")
