"""Which entries of a batch's inputs are padding."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

MASK = "attention_mask"
PADDING_IS_TRUE = ("src_key_padding_mask", "key_padding_mask")
LENGTHS = ("lengths", "length", "lens", "seq_lens", "seq_lengths", "input_lengths")
# Libraries disagree on whether these mark the padding or the real tokens.
UNCLEAR_MASKS = ("mask", "padding_mask", "pad_mask")


class Padding(NamedTuple):
    """`real` turns the leaves of a batch into a (rows, tokens) mask of what is not padding."""

    real: Callable[[Sequence[Any]], torch.Tensor]
    prefix: str = ""  # of the names of the inputs that it is for
    note: str = ""  # where the user did not say what is padding


def find_padding(model: nn.Module, names: Sequence[str], leaves: Sequence[Any]) -> list[Padding]:
    """Return the main sequence's padding first, and then any other's, such as a decoder's."""
    tensors = {at: leaf for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)}
    found = []
    for at in (at for at, tensor in tensors.items() if tensor.ndim == 2):
        if names[at].endswith(MASK) and names[at] != f"global_{MASK}":
            found.append(Padding(_reader(_attended, at), names[at].removesuffix(MASK)))
        elif names[at] in PADDING_IS_TRUE:
            found.append(Padding(_reader(lambda mask: mask == 0, at)))
    if found or unclear_mask(names):
        return sorted(found, key=lambda padding: padding.prefix)
    return _from_lengths(names, tensors) or _from_padding_token(model, tensors)


def unclear_mask(names: Sequence[str]) -> str | None:
    return next((name for name in UNCLEAR_MASKS if name in names), None)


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
    sizes.pop(0 if sizes[0] == len(tensors[at]) else 1)
    if not (fitting := [axis for axis, size in sizes.items() if size >= longest]):
        return []
    axis = min(fitting, key=lambda axis: sizes[axis] != longest)

    def real(leaves: Sequence[Any]) -> torch.Tensor:
        return torch.arange(leaves[main].shape[axis]) < leaves[at].cpu()[:, None]

    return [Padding(real)]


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
        between = (other.cumsum(1) > 0) & (other.flip(1).cumsum(1).flip(1) > 0)
        return between | ~other.any(1, keepdim=True)

    note = f"The token {token} is the model's `padding_idx`, so it was taken as padding."
    return [Padding(_reader(real, at), note=note)]


def is_token_ids(leaf: Any) -> bool:
    is_whole = isinstance(leaf, torch.Tensor) and leaf.dtype in (torch.int32, torch.int64)
    return is_whole and leaf.ndim == 2
