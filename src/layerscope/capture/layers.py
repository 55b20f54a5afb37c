"""Choosing the layers to capture: those that the user names, or else the model's blocks."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from torch import nn

from layerscope.capture.tracing import Call, module_names
from layerscope.errors import LayerscopeError, did_you_mean

LIBRARIES = ("torch", "torchvision", "timm", "transformers")
# More weight matrices than one transformer or Inception block has.
MOST_MATRICES_IN_A_BLOCK = 12


def matches(name: str, pattern: str) -> bool:
    """`*` stays within one level of a name, so `blocks.*` means the blocks and not their parts."""
    parts = pattern.split(".")
    return pattern in (name, name.partition("#")[0]) or any(
        (len(parts) == text.count(".") + 1 or "**" in pattern) and fnmatchcase(text, pattern)
        for text in (name, name.partition("#")[0])
    )


def named_layers(root: Call, patterns: Sequence[str]) -> list[Call]:
    """Return the calls that match, in the order in which they end."""
    if not patterns:
        raise LayerscopeError("`layers` is empty. Name some, or leave it out to get the blocks.")
    calls = [call for call in root.walk() if call.name]
    modules = module_names(root.module)
    chosen: set[Call] = set()
    for pattern in patterns:
        found = [call for call in calls if matches(call.name, pattern)]
        found = found or [call for call in calls if call.module is modules.get(pattern)]
        if not found and (idle := [name for name in modules if matches(name, pattern)]):
            is_list = isinstance(modules[idle[0]], nn.ModuleList | nn.ModuleDict)
            hint = f" It only holds other modules: try '{idle[0]}.*'." if is_list else ""
            raise LayerscopeError(f"Layer {idle[0]!r} never ran in the forward pass.{hint}")
        if not found:
            hint = did_you_mean(pattern, [call.name for call in calls])
            raise LayerscopeError(f"The model has no layer {pattern!r}. {hint}")
        chosen.update(found)
    return [call for call in calls if call in chosen]


def default_layers(root: Call) -> list[Call]:
    """Return the blocks, in execution order. A lone weight layer counts with its activation."""
    # A class is a block everywhere if it is one somewhere: the first of a stage may lack its skip.
    blocks = {type(call.module) for call in root.walk() if _branches(call)} - {nn.Sequential}
    chosen: list[Call] = []
    extendable = False
    for call in _units(root, blocks, _matrices(root)):
        has_rows = call.batch_axes or call.output_keys
        if not has_rows or _does_nothing(call) or _scores_vocabulary(call, root):
            continue
        is_users = type(call.module).__module__.split(".")[0] not in LIBRARIES
        is_pooling = "Pool" in type(call.module).__name__
        keeps_shape = bool(chosen) and call.shape == chosen[-1].shape and not is_pooling
        if _matrices(call) or call.output_keys or (is_users and not call.children):
            chosen.append(call)
            extendable = not call.children and not is_users
        elif extendable and keeps_shape:
            chosen[-1] = call
        elif keeps_shape or _has_parameters(call):
            chosen.append(call)
            extendable = not call.children
        else:
            extendable = False  # pooling or reshaping, which adds no information
    chosen = chosen or [call for call in root.children or [root] if call.batch_axes]
    if not chosen:
        raise LayerscopeError(
            "No module of the model gave a tensor with a row for each input. "
            "Name the layers with `layers`, and pool them with a function as `pool`."
        )
    return chosen


def _units(parent: Call, blocks: set[type], total: int) -> Iterator[Call]:
    """Open up plain chains of layers, and leave whole whatever has skips or branches."""
    for call in parent.children:
        matrices = _matrices(call)
        is_chain = matrices > 1 and type(call.module) not in blocks and not _branches(call)
        is_trunk = matrices > max(MOST_MATRICES_IN_A_BLOCK, total / 2)
        if (is_chain or is_trunk) and call.children:
            yield from _units(call, blocks, total)
        else:
            yield call


def _branches(call: Call) -> bool:
    """Whether a tensor is read again after one of the call's layers has dealt with it."""
    layers = [child for child in call.children if _has_parameters(child)]
    used = [(child.input, child.end) for child in layers if child.input is not child.output]
    used += [(call.input, child.end) for child in layers[:1]]
    return any(flow and any(end < step <= call.end for step in flow.read_at) for flow, end in used)


def _matrices(call: Call) -> int:
    """Count the layers with a weight matrix or filters. Look-up tables only start a network."""
    return sum(
        any(weight.ndim > 1 and "weight" in name for name, weight in _own_parameters(inner.module))
        for inner in call.walk()
        if not isinstance(inner.module, nn.Embedding)
    )


def _own_parameters(module: nn.Module) -> Iterator[tuple[str, nn.Parameter]]:
    return module.named_parameters(recurse=nn.utils.parametrize.is_parametrized(module))


def _has_parameters(call: Call) -> bool:
    return next(call.module.parameters(), None) is not None


def _does_nothing(call: Call) -> bool:
    """An in-place activation also returns its input, but runs an operation on it."""
    is_idle = call.start == call.end or isinstance(call.module, nn.Flatten)
    return call.input is call.output and (is_idle or "Drop" in type(call.module).__name__)


def _scores_vocabulary(call: Call, root: Call) -> bool:
    """A language model's head is wider than all other layers together, and is no representation."""
    if not call.shape or len(call.shape) != 3 or call.end != root.children[-1].end:
        return False
    tables = (module for module in root.module.modules() if isinstance(module, nn.Embedding))
    return any(table.embedding_dim < table.num_embeddings == call.shape[-1] for table in tables)
