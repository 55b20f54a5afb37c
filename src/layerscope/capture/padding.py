"""Which entries of a batch's inputs are padding."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

MASK = "attention_mask"
PADDING_IS_TRUE = ("src_key_padding_mask", "key_padding_mask")
LENGTHS = ("lengths", "length", "lens", "seq_lens", "seq_lengths", "input_lengths")
# Libraries disagree on whether these mark the padding or the real tokens.
UNCLEAR_MASKS = ("mask", "padding_mask", "pad_mask")
# These have an entry for each token, whatever stands under the padding.
PER_TOKEN = ("input_ids", "token_type_ids", "position_ids", "inputs_embeds", "mask")
DECODER = "decoder_"


class Padding(NamedTuple):
    """`real` turns the leaves of a batch into a (rows, tokens) mask of what is not padding."""

    real: Callable[[Sequence[Any]], torch.Tensor]
    # The names of the inputs that it is for start and end like this.
    prefix: str = ""
    suffix: str = ""
    is_stated: bool = True  # by a mask, as opposed to inferred
    note: str = ""

    def is_for(self, name: str) -> bool:
        is_decoders = name.startswith(DECODER) and not self.prefix
        return name.startswith(self.prefix) and name.endswith(self.suffix) and not is_decoders


def find_padding(model: nn.Module, names: Sequence[str], leaves: Sequence[Any]) -> list[Padding]:
    """Return the main sequence's padding first, and then any other's, such as a decoder's."""
    tensors = {at: leaf for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)}
    found = []
    for at in (at for at, tensor in tensors.items() if tensor.ndim == 2):
        prefix, is_mask, suffix = names[at].partition(MASK)
        if is_mask and prefix != "global_":
            found.append(Padding(_reader(_attended, at), prefix, suffix))
        elif names[at] in PADDING_IS_TRUE:
            found.append(Padding(_reader(lambda mask: mask == 0, at)))
    found.sort(key=lambda padding: len(padding.prefix + padding.suffix))
    if not found and not unclear_mask(names):
        found = _from_lengths(names, tensors) or _from_padding_token(model, tensors)
    if f"{DECODER}input_ids" in names and f"{DECODER}{MASK}" not in names:
        found.append(_of_decoder(model, names.index(f"{DECODER}input_ids")))
    return found


def unclear_mask(names: Sequence[str]) -> str | None:
    return next((name for name in UNCLEAR_MASKS if name in names), None)


def is_filled(tokens: torch.Tensor, real: torch.Tensor) -> bool:
    """Whether all the tokens that are not real are alike. The axes start (rows, tokens)."""
    others = tokens[~real.to(tokens.device)]
    return torch.allclose(others, others[:1], 0, 0, equal_nan=True)


def under_mask(
    chosen: Callable[[Sequence[Any]], torch.Tensor], tokens: Callable[[Sequence[Any]], Any]
) -> Padding:
    """What a user's mask leaves out may be padding, or tokens that the model must still see."""

    def real(leaves: Sequence[Any]) -> torch.Tensor:
        mask, values = chosen(leaves), tokens(leaves)
        between = _from_first(mask) & _up_to_last(mask)
        # The same single place in every row is a special token.
        is_special = (~between).sum(1).max() == 1 and not between.all(1).any()
        if values is not None and not is_special and is_filled(values, between):
            return between
        return mask.any(1, keepdim=True).expand_as(mask)

    return Padding(real)


def _from_first(mask: torch.Tensor) -> torch.Tensor:
    return mask.cumsum(1) > 0


def _up_to_last(mask: torch.Tensor) -> torch.Tensor:
    return _from_first(mask.flip(1)).flip(1)


def _reader(read: Callable[[torch.Tensor], torch.Tensor], at: int) -> Callable[[Any], Any]:
    return lambda leaves: read(leaves[at])


def _attended(mask: torch.Tensor) -> torch.Tensor:
    """An additive mask has 0 for real tokens and a large negative number for padding."""
    is_additive = mask.is_floating_point() and (bool((mask < 0).any()) or not mask.any())
    return mask == 0 if is_additive else mask != 0


def _from_lengths(names: Sequence[str], tensors: dict[int, torch.Tensor]) -> list[Padding]:
    given = (at for at, tensor in tensors.items() if names[at] in LENGTHS and tensor.ndim == 1)
    at = next((at for at in given if not tensors[at].is_floating_point()), None)
    main = next((at for at, tensor in tensors.items() if tensor.ndim in (2, 3)), None)
    if at is None or main is None or tensors[at].min() < 1:
        return []
    sizes, longest = dict(enumerate(tensors[main].shape)), int(tensors[at].max())
    rows = 0 if sizes[0] == len(tensors[at]) else 1
    if sizes[rows] != len(tensors[at]):
        return []

    def real(axis: int, leaves: Any) -> torch.Tensor:
        return torch.arange(leaves[main].shape[axis]) < leaves[at].cpu()[:, None]

    fitting = [axis for axis, size in sizes.items() if axis != rows and size >= longest]
    filled = [
        axis
        for axis in fitting
        if is_filled(tensors[main].movedim((rows, axis), (0, 1)), real(axis, tensors))
    ]
    by_fit = sorted(filled or fitting, key=lambda axis: sizes[axis] != longest)
    return [Padding(partial(real, axis), is_stated=False) for axis in by_fit[:1]]


def _from_padding_token(model: nn.Module, tensors: dict[int, torch.Tensor]) -> list[Padding]:
    table = next((module for module in model.modules() if isinstance(module, nn.Embedding)), None)
    at = next((at for at, tensor in tensors.items() if is_token_ids(tensor)), None)
    if table is None or at is None or (token := table.padding_idx) is None:
        return []
    config = getattr(model, "config", None)
    if token in (getattr(config, f"{end}_token_id", None) for end in ("bos", "eos")):
        return []

    def real(ids: torch.Tensor) -> torch.Tensor:
        """Only the ends are padding, and a row that has nothing else stays whole."""
        other = ids != token
        return (_from_first(other) & _up_to_last(other)) | ~other.any(1, keepdim=True)

    note = f"The token {token} is the model's `padding_idx`, so it was taken as padding."
    return [Padding(_reader(real, at), is_stated=False, note=note)]


def _of_decoder(model: nn.Module, at: int) -> Padding:
    """Hugging Face's collators give a decoder no mask, and its first token may be the padding's."""
    token = getattr(getattr(model, "config", None), "pad_token_id", None)

    def real(ids: torch.Tensor) -> torch.Tensor:
        other = ids != (-1 if token is None else token)
        other[:, 0] = True
        return _up_to_last(other)

    return Padding(_reader(real, at), DECODER)


def is_token_ids(leaf: Any) -> bool:
    is_whole = isinstance(leaf, torch.Tensor) and leaf.dtype in (torch.int32, torch.int64)
    return is_whole and leaf.ndim == 2
